"""Measures the input pipeline, the model, and both together."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from components.core import progress
from components.core.models import gpu_setup
from components.trainer.loop import failures, optimizers
from components.trainer.loop.feed import ONE_WORKER
from components.trainer.loop.objective import Objective
from components.trainer.loop.steps import Steps
from components.trainer.training import Job

_WARM_UP_STEPS = 3


def measure(job: Job[Any], steps: int, repeat: int, trace: str | None = None) -> dict[str, Any]:
    """Measures examples a second: the median of `repeat` timings of `steps` batches each."""
    devices, plan = job.devices, job.base_plan()
    train, model, folder = plan.train, plan.model, job.running.code_folder
    with devices.strategy.scope():
        objective = Objective(plan.outputs, plan.widths, folder)
        optimizer = optimizers.build(train, model.trainable_variables, folder)
    trainer = Steps(model, model.trainable_variables, optimizer, objective, train, devices)

    def reading() -> Callable[[int], object]:
        # Without its prefetch, which would make batches outside the timing.
        batches = iter(job.feed(prefetch=False).train(0, ONE_WORKER))
        return lambda number: [len(next(batches)) for _ in range(number)]

    def training(batches: tf.data.Dataset) -> Callable[[int], object]:
        stream = iter(devices.spread(batches))
        return lambda number: float(trainer.train(stream, tf.constant(number), 1).loss)

    def one_batch() -> tf.data.Dataset:
        first = next(iter(job.feed(prefetch=False).train(0, ONE_WORKER)))
        return tf.data.Dataset.from_tensors(first).repeat()

    parts: dict[str, Callable[[], Callable[[int], object]]] = {
        "input": reading,
        "model": lambda: training(one_batch()),
        "both": lambda: training(job.feed().train(0, ONE_WORKER)),
    }
    timings: dict[str, list[float]] = {name: [] for name in parts}
    with failures.explained(train), gpu_setup.op_determinism(job.running.resources.deterministic):
        for name, start in parts.items():
            with progress.track(f"Timing {name}", repeat) as advance:
                take = start()
                take(_WARM_UP_STEPS)
                for done in range(repeat):
                    started = time.perf_counter()
                    take(steps)
                    timings[name].append(steps * train.batch_size / (time.perf_counter() - started))
                    advance(done + 1)
        if trace:
            with tf.profiler.experimental.Profile(trace):
                take(min(steps, 5))
    medians = {name: statistics.median(rates) for name, rates in timings.items()}
    return {
        "images_per_second": medians,
        "timings": timings,
        "limit": "input" if medians["input"] < medians["model"] else "model",
        "device": devices.name,
        "batch_size": train.batch_size,
        "steps": steps,
        "trace": trace,
    }
