"""The training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from components.core import progress
from components.core.errors import CroplineError, InputError
from components.core.models import gpu_setup, internals
from components.core.progress import log
from components.core.recipe.training import Tracking
from components.trainer.loop import callbacks, failures, optimizers, replicas, throughput, tracking
from components.trainer.loop.checkpoints import Arrays, Checkpoint, Checkpoints
from components.trainer.loop.devices import Devices
from components.trainer.loop.feed import Feed
from components.trainer.loop.interruption import TrainingInterruptedError, deferred_signals
from components.trainer.loop.objective import Objective
from components.trainer.loop.plan import TrainingPlan
from components.trainer.loop.state import Monitor, State
from components.trainer.loop.steps import Progress, Steps

# Reading the loss makes Python wait for a GPU, which then idles until it is sent the next step.
_SECONDS_BETWEEN_READS = 1.0


@dataclass
class _UnreadSteps:
    """The steps that were sent to the devices, and whose loss hasn't been read back."""

    results: list[Progress] = field(default_factory=list)
    steps: int = 0
    started: float = 0.0


class Loop:
    """Trains from the newest checkpoint, and leaves the best weights in the model."""

    def __init__(self, plan: TrainingPlan, feed: Feed, devices: Devices) -> None:
        self._plan, self._feed, self._devices = plan, feed, devices
        model, train, running = plan.model, plan.train, plan.running
        self.checkpoints = Checkpoints(plan.checkpoints, plan.epochs, running.checkpoints.keep)
        self._epoch_steps = train.steps_per_epoch or feed.steps
        with devices.strategy.scope():
            self._objective = Objective(plan.outputs, plan.widths, running.code_folder)
            self._all = self._steps()
            with _frozen(plan.backbone if plan.head_epochs else None):
                self._head = self._steps(plan.head_learning_rate) if plan.head_epochs else self._all
        self.monitor = Monitor.choose(
            train, list(self._objective.metrics), bool(feed.val), plan.monitor
        )._replace(safeguard=f"val_{plan.safeguard}")
        owners = [model, *dict.fromkeys([self._head.optimizer, self._all.optimizer])]
        self._variables = [variable for owner in owners for variable in owner.variables]
        self._shown = plan.whole_model or model
        self._callbacks = callbacks.build(train, running.code_folder, devices.is_chief)
        self._align_statistics = replicas.statistics_aligner(model, devices)
        self._scheduled_rate: float | None = None
        self._throughput = throughput.Throughput(train.batch_size)
        self._unread = _UnreadSteps()
        self.state = State()
        self._best: Arrays = []
        self._saved_at = time.monotonic()

    def _steps(self, rate: float | None = None) -> Steps:
        plan = self._plan
        train = plan.train.model_copy(update={"learning_rate": rate}) if rate else plan.train
        variables = list(plan.model.trainable_variables)
        optimizer = optimizers.build(train, variables, plan.running.code_folder, plan.rate_factors)
        return Steps(plan.model, variables, optimizer, self._objective, plan.train, self._devices)

    def run(self) -> State:
        with (
            failures.explained(self._plan.train),
            gpu_setup.op_determinism(self._plan.running.resources.deterministic),
            ExitStack() as at_the_end,
        ):
            at_the_end.callback(self.checkpoints.wait)
            self._restore()
            if self._is_finished:
                log.info("This training had finished, at epoch %d.", self.state.epoch)
            else:
                self._train()
        self._plan.model.set_weights(self._best)
        return self.state

    @property
    def _is_finished(self) -> bool:
        state = self.state
        return (state.stopped and not state.step) or state.epoch >= self._plan.epochs

    def _restore(self) -> None:
        fresh, chief = self._plan.running.fresh, self._devices.is_chief
        saved = None if fresh else self.checkpoints.newest()
        if fresh and chief:
            self.checkpoints.clear()
        if chief:
            self.checkpoints.remove_partial_files()
        if saved is not None:
            self.state, self._best = saved.state, saved.best
            self._write_log()
        # A finished training needs only its best weights, which fit in any device's precision.
        if saved is not None and not (
            self._is_finished and _fit(saved.best, self._plan.model.weights)
        ):
            self._assign(saved)
            if self.state.epoch or self.state.step:
                log.info(
                    "Resuming in epoch %d, after step %d.", self.state.epoch + 1, self.state.step
                )
        # Where one worker can't see the checkpoints, they would silently train different models.
        if all(self._devices.any_worker(saved is None, saved is not None)):
            raise CroplineError(
                f"The workers don't all see {self._plan.checkpoints}. Put it on a shared volume."
            )
        if saved is None:
            self._start()
            self._save()

    def _assign(self, saved: Checkpoint) -> None:
        if not _fit(saved.variables, self._variables):
            raise InputError(
                f"The checkpoints in {self._plan.checkpoints} are of another model. "
                "Start again with --fresh."
            )
        with self._devices.strategy.scope():
            for variable, value in zip(self._variables, saved.variables, strict=True):
                variable.assign(value)
            self._objective.restore(saved.metrics)

    def _start(self) -> None:
        plan, val = self._plan, self._feed.val
        if plan.start is None:
            return
        plan.start.solve()
        if val:
            self.state.start = self._validated(
                self._all, self._devices.spread(val(self._devices.worker))
            )
            self._best = plan.model.get_weights()
            log.info("Before training: %s", self._figures(self.state.start))
        plan.start.soften()

    def _validated(self, steps: Steps, val: Any) -> dict[str, float]:
        most = self._feed.val_steps
        steps.validate(iter(val), tf.constant(min(self._plan.train.validation_steps or most, most)))
        with self._devices.strategy.scope():
            return {f"val_{name}": value for name, value in self._objective.take_results().items()}

    def _write_log(self) -> None:
        if self._devices.is_chief and self.state.history:
            tracking.write_csv(self.checkpoints.folder, self.state.history)

    def _save(self) -> None:
        self._read_loss()
        with self._devices.strategy.scope():
            values = [np.asarray(variable.numpy()) for variable in self._variables]
            metrics = self._objective.snapshot()
        of_model = values[: len(self._plan.model.variables)]
        if not all(np.isfinite(value).all() for value in of_model):
            raise failures.diverged(self._plan.train, self.state.epoch + 1)
        if self._position:  # Before that, the callbacks haven't begun.
            self.state.callbacks = callbacks.remember(self._callbacks)
        if self._devices.is_chief:
            self.checkpoints.save(Checkpoint(self.state, values, self._best, metrics))
        self._saved_at = time.monotonic()

    def _train(self) -> None:
        plan, devices = self._plan, self._devices
        batches = iter(devices.spread(self._feed.train(self._position, devices.worker)))
        val = devices.spread(self._feed.val(devices.worker)) if self._feed.val else None
        replicas.offset_seeds(plan.model, devices)
        self._shown.stop_training = False
        self._callbacks.set_model(self._shown)
        self._callbacks.set_params(
            {"epochs": plan.epochs, "steps": self._epoch_steps, "verbose": 0}
        )
        description = {**plan.description, "device": devices.name}
        tracked = plan.running.tracking if devices.is_chief else Tracking(tensorboard=False)
        with (
            tracking.Tracker(tracked, self.checkpoints.folder, description) as tracker,
            deferred_signals() as signals,
            progress.track("Training", plan.epochs * self._epoch_steps) as advance,
        ):
            self._callbacks.on_train_begin()
            callbacks.recall(self._callbacks, self.state.callbacks)
            callbacks.warn_of_the_forgotten(self._callbacks, self.state.callbacks)
            while not self._is_finished:
                head_only = self.state.epoch < plan.head_epochs
                steps = self._head if head_only else self._all
                self._shown.optimizer = steps.optimizer
                with _frozen(plan.backbone if head_only else None):
                    self._begin_epoch(steps)
                    self._check_rate(steps)
                    while self.state.step < self._epoch_steps and not self.state.stopped:
                        tracker.before_steps()
                        self._execute(steps, batches, scheduled=not head_only)
                        advance(self._position)
                        self._throughput.say_time_left(
                            plan.epochs * self._epoch_steps - self._position, head_only
                        )
                        self._checkpoint_or_stop(signals)
                    self._finish_epoch(steps, val, watched=not head_only)
                self._write_log()
                tracker.epoch(self.state.history, self._shown)
                self._report_epoch()
                self._checkpoint_or_stop(signals)
            self._callbacks.on_train_end(self.state.history[-1])

    @property
    def _position(self) -> int:
        return self.state.epoch * self._epoch_steps + self.state.step

    def _begin_epoch(self, steps: Steps) -> None:
        rate = steps.optimizer.learning_rate.numpy()
        self._callbacks.on_epoch_begin(self.state.epoch)
        if self.state.step:  # The checkpoint already has what the callbacks did at this point.
            steps.optimizer.learning_rate = rate
            callbacks.recall(self._callbacks, self.state.callbacks)

    def _execute(self, steps: Steps, batches: Any, scheduled: bool) -> None:
        plan, train = self._plan, self._plan.train
        left = self._epoch_steps - self.state.step
        accumulate = min(train.accumulate, left)
        updates = min(train.steps_per_execution, left // accumulate)
        rate = None
        if scheduled:
            step = self._position - plan.head_epochs * self._epoch_steps
            rate = optimizers.scheduled_rate(
                train, step, self._epoch_steps, plan.epochs - plan.head_epochs
            )
            self._scheduled_rate = rate
        has_callbacks = bool(self._callbacks.callbacks)
        if has_callbacks and rate is not None:  # They may read the rate, or set their own.
            steps.optimizer.learning_rate, rate = rate, None
        self._callbacks.on_train_batch_begin(self.state.step)
        if not self._unread.steps:
            self._unread.started = time.perf_counter()
        rate = None if rate is None else tf.constant(rate, tf.float32)
        self._unread.results.append(steps.train(batches, tf.constant(updates), accumulate, rate))
        self._unread.steps += updates * accumulate
        is_due = time.perf_counter() - self._unread.started > _SECONDS_BETWEEN_READS
        # Workers wait for each other after each execution anyway, and must all see a NaN at once.
        is_shared = self._devices.worker.count > 1
        loss = 0.0
        if has_callbacks or is_due or is_shared or self._throughput.is_warming_up:
            loss = self._read_loss()
        self.state.step += updates * accumulate
        self._callbacks.on_train_batch_end(self.state.step - 1, {"loss": loss / updates})

    def _read_loss(self) -> float:
        """Waits for the devices, and returns the summed loss of the steps since the last call."""
        unread, self._unread = self._unread, _UnreadSteps()
        loss = sum(float(result.loss) for result in unread.results)
        if not math.isfinite(loss):
            raise failures.diverged(self._plan.train, self.state.epoch + 1)
        if unread.steps:
            waited = sum(float(result.waited) for result in unread.results)
            self._throughput.add(unread.steps, time.perf_counter() - unread.started, waited)
        return loss

    def _check_rate(self, steps: Steps) -> None:
        rate, expected = steps.optimizer.learning_rate.numpy(), self._scheduled_rate
        if expected is not None and not math.isclose(rate, expected, rel_tol=1e-5, abs_tol=1e-12):
            log.warning(
                "A callback has set the learning rate, and the schedule overrides it. Set "
                "train.schedule to constant."
            )

    def _checkpoint_or_stop(self, signals: list[int]) -> None:
        """Saves if a checkpoint is due, and stops on a signal, on all workers alike."""
        overdue = time.monotonic() - self._saved_at > 60 * self._plan.running.checkpoints.minutes
        ending = self.state.stopped or self._shown.stop_training
        asked_to_stop, overdue, self.state.stopped = self._devices.any_worker(
            bool(signals), overdue, ending
        )
        if asked_to_stop or overdue:
            self._save()
        if asked_to_stop:
            # No worker may leave before the chief has written: that would end the chief too.
            self.checkpoints.wait()
            self._devices.any_worker(True)
            raise TrainingInterruptedError(
                f"Stopped in epoch {self.state.epoch + 1}, after step {self.state.step}, with a "
                "checkpoint. The same command goes on from there.",
                *signals[:1],
            )

    def _finish_epoch(self, steps: Steps, val: Any, watched: bool) -> None:
        train, model, state = self._plan.train, self._plan.model, self.state
        self._read_loss()
        with self._devices.strategy.scope():
            logs = {"epoch": state.epoch + 1.0, **self._objective.take_results()}
        if val is not None or self._plan.solves_again:
            self._align_statistics()
        may_be_last = state.may_be_last(self._plan.epochs, train.early_stopping)
        # Until it is solved again, the head lags behind. But a callback may end any epoch.
        is_ready = may_be_last or not self._plan.solves_again or bool(train.callbacks)
        with self._as_candidate(steps, may_be_last):
            if val is not None:
                self._callbacks.on_test_begin()
                logs |= (results := self._validated(steps, val))
                self._callbacks.on_test_end({k.removeprefix("val_"): v for k, v in results.items()})
            logs |= {
                "learning_rate": float(steps.optimizer.learning_rate.numpy()),
                **self._throughput.take_figures(),
            }
            if state.finish_epoch(
                logs, self.monitor, state.epoch + 1 == self._plan.epochs, is_ready
            ):
                self._best = model.get_weights()
        if watched:
            state.stopped |= state.is_out_of_patience(self.monitor, train.early_stopping)
            if train.schedule == "plateau" and state.is_on_plateau(self.monitor, train.plateau):
                steps.optimizer.learning_rate = logs["learning_rate"] * train.plateau.factor
        self._callbacks.on_epoch_end(
            state.epoch - 1, {k: v for k, v in logs.items() if k != "epoch"}
        )
        [state.stopped] = self._devices.any_worker(state.stopped or self._shown.stop_training)
        self._save()

    @contextmanager
    def _as_candidate(self, steps: Steps, is_last: bool) -> Iterator[None]:
        """Gives the model, for a while, the weights that would be exported after this epoch.

        Those are the moving average, if there is one, and in the last epoch a head solved anew.
        """
        plan = self._plan
        start = plan.start if is_last and plan.solves_again else None
        if not (plan.train.ema or start):
            yield
            return
        raw = plan.model.get_weights()
        if plan.train.ema:
            steps.optimizer.finalize_variable_values(steps.variables)
        if start:
            start.solve()
        yield
        plan.model.set_weights(raw)

    @contextmanager
    def at_last_epoch(self) -> Iterator[None]:
        """Gives a trained model, for a while, the weights of its last epoch and not of its best."""
        if self.state.best_epoch == self.state.epoch or not (saved := self.checkpoints.newest()):
            yield
            return
        self._assign(saved)
        with self._as_candidate(self._all, is_last=True):
            yield
        self._plan.model.set_weights(self._best)

    def _figures(self, logs: dict[str, float]) -> str:
        names = dict.fromkeys(["loss", self.monitor.safeguard, self.monitor.name])
        return ", ".join(f"{name} {logs[name]:.4f}" for name in names if name in logs)

    def _report_epoch(self) -> None:
        state, epochs = self.state, self._plan.epochs
        logs = state.history[-1]
        if not self._plan.is_brief or state.epoch % 10 == 0 or self._is_finished:
            speed = (
                "" if self._plan.is_brief else f" ({throughput.in_words(logs, self._plan.unit)})"
            )
            log.info("Epoch %d/%d: %s%s", state.epoch, epochs, self._figures(logs), speed)
        if self._is_finished:
            early = "Stopped early. " if state.stopped else ""
            if state.best_epoch:
                log.info("%sThe best epoch is %d.", early, state.best_epoch)
            else:
                log.info("%sNo epoch beat the frozen model on val, so that one is kept.", early)


def _fit(values: Arrays, variables: list[keras.Variable]) -> bool:
    return [value.shape for value in values] == [tuple(variable.shape) for variable in variables]


@contextmanager
def _frozen(layer: keras.Layer | None) -> Iterator[None]:
    flags = [(part, part.trainable) for part in internals.all_layers(layer)] if layer else []
    if layer:
        layer.trainable = False
    yield
    # Outermost first: a flag passes down to the layers inside, and the user may have frozen some.
    for part, trainable in flags:
        part.trainable = trainable
