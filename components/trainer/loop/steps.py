"""The compiled steps. They use `strategy.run`, since Keras 3's `fit` fails on several workers."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from components.core.models import internals
from components.core.recipe.training import Train
from components.trainer.loop.devices import Devices
from components.trainer.loop.objective import Objective

Batch = tuple[Any, Any, tf.Tensor]


class Progress(NamedTuple):
    """What a call of `Steps.train` leaves on the device. Reading it waits for the device."""

    loss: tf.Tensor  # Summed over the updates.
    waited: tf.Tensor  # Seconds, for input. It is NaN with op determinism.


class Steps:
    """Trains `variables`. The layers' `trainable` flags are fixed at the first call."""

    def __init__(
        self,
        model: keras.Model,
        variables: list[keras.Variable],
        optimizer: keras.Optimizer,
        objective: Objective,
        train: Train,
        devices: Devices,
    ) -> None:
        self.variables, self.optimizer = variables, optimizer
        self._model, self._objective, self._train, self._devices = model, objective, train, devices
        self._update: Callable[[list[Batch]], tf.Tensor] = self._update_replica
        self._gradients: Callable[..., tuple[tf.Tensor, list[Any]]] = self._loss_and_gradients
        if train.xla and not train.eager and devices.replicas == 1:
            self._update = tf.function(self._update, jit_compile=True)
        elif train.xla and not train.eager:
            # What replicas do together can't be inside a compiled function.
            self._gradients = tf.function(self._gradients, jit_compile=True)
        compile_graph = (lambda function: function) if train.eager else tf.function
        self.train: Callable[..., Progress] = compile_graph(self._run)
        self.validate: Callable[[Any, tf.Tensor], None] = compile_graph(self._validate)

    def _run(
        self,
        batches: Iterator[Batch],
        updates: tf.Tensor,
        accumulate: int,
        rate: tf.Tensor | None = None,
    ) -> Progress:
        """Makes `updates` updates of `accumulate` batches each, at the learning rate `rate`."""
        strategy = self._devices.strategy
        if rate is not None:  # Here, since setting it from Python would wait for a GPU.
            self.optimizer.learning_rate = rate
        loss, waited = tf.constant(0.0), tf.constant(0.0, tf.float64)
        for _ in tf.range(updates):
            with tf.control_dependencies([loss]):
                asked = _now()
            with tf.control_dependencies([asked]):
                taken = [next(batches) for _ in range(accumulate)]
            with tf.control_dependencies(strategy.experimental_local_results(taken[-1][2])):
                waited += _now() - asked
            loss += strategy.experimental_local_results(strategy.run(self._update, (taken,)))[0]
        return Progress(loss, waited)

    def _update_replica(self, batches: list[Batch]) -> tf.Tensor:
        examples = tf.add_n([tf.reduce_sum(batch[2]) for batch in batches])
        loss, raw = self._gradients(batches, examples)
        variables = [v for g, v in zip(raw, self.variables, strict=True) if g is not None]
        gradients = [g for g in raw if g is not None]
        if self._devices.replicas > 1:
            loss, *gradients = _mean_over_replicas([loss, *gradients], examples)
        if self._train.clip_norm:
            limit = self.optimizer.scale_loss(tf.constant(self._train.clip_norm))
            gradients, _ = tf.clip_by_global_norm(gradients, limit)
        self.optimizer.apply(gradients, variables)
        return loss

    def _loss_and_gradients(
        self, batches: list[Batch], examples: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        """Returns both as means over this replica's `examples` examples."""
        losses: list[tf.Tensor] = []
        gradients: list[Any] = [None] * len(self.variables)
        for inputs, targets, weights in batches:
            # One batch after the other, or accumulating would save no memory.
            earlier = [g for g in gradients if tf.is_tensor(g)]
            with tf.control_dependencies(earlier), tf.GradientTape() as tape:
                predictions = self._model(inputs, training=True)
                total = self._objective.update(targets, predictions, weights)
                loss = tf.math.divide_no_nan(total, examples)
                for penalty in self._model.losses:
                    loss += tf.cast(tf.reduce_sum(penalty), tf.float32) / len(batches)
                scaled = self.optimizer.scale_loss(loss)
            losses.append(loss)
            gradients = list(map(_added, gradients, tape.gradient(scaled, self.variables)))
        return tf.add_n(losses), gradients

    def _validate(self, batches: Iterator[Batch], steps: tf.Tensor) -> None:
        for _ in tf.range(steps):
            self._devices.strategy.run(self._evaluate_batch, next(batches))

    def _evaluate_batch(self, inputs: Any, targets: Any, weights: tf.Tensor) -> None:
        self._objective.update(targets, self._model(inputs, training=False), weights)


def _now() -> tf.Tensor:
    is_refused = internals.is_op_determinism_enabled()  # A clock isn't deterministic.
    return tf.constant(math.nan, tf.float64) if is_refused else tf.timestamp()


def _mean_over_replicas(values: list[Any], weight: tf.Tensor) -> list[Any]:
    """Returns each value's weighted mean. This is an update's only all-reduce."""

    def times(factor: tf.Tensor, value: Any) -> Any:
        return tf.math.scalar_mul(tf.cast(factor, value.dtype), value)

    weighted = [times(weight, value) for value in values]
    total, *sums = tf.distribute.get_replica_context().all_reduce("SUM", [weight, *weighted])
    inverse = tf.math.reciprocal_no_nan(total)
    return [times(inverse, value) for value in sums]


def _added(total: Any, gradient: Any) -> Any:
    if total is None or gradient is None:
        return gradient if total is None else total
    return tf.convert_to_tensor(total) + tf.convert_to_tensor(gradient)
