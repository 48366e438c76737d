"""The compiled steps. They use `strategy.run`, since Keras 3's `fit` fails on several workers."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from components.core.recipe.training import Train
from components.trainer.loop.devices import Devices
from components.trainer.loop.objective import Objective

Batch = tuple[Any, Any, tf.Tensor]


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
        # (batches, updates, batches to an update) -> the summed loss, and seconds spent waiting.
        self.train: Callable[[Any, tf.Tensor, int], tuple[tf.Tensor, tf.Tensor]] = compile_graph(
            self._run
        )
        self.validate: Callable[[Any, tf.Tensor], None] = compile_graph(self._validate)

    def _run(
        self, batches: Iterator[Batch], updates: tf.Tensor, accumulate: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        strategy = self._devices.strategy
        loss, waited = tf.constant(0.0), tf.constant(0.0, tf.float64)
        for _ in tf.range(updates):
            with tf.control_dependencies([loss]):
                asked = tf.timestamp()
            with tf.control_dependencies([asked]):
                taken = [next(batches) for _ in range(accumulate)]
            with tf.control_dependencies(strategy.experimental_local_results(taken[-1][2])):
                waited += tf.timestamp() - asked
            loss += strategy.reduce("SUM", strategy.run(self._update, (taken,)), None)
        return loss, waited

    def _update_replica(self, batches: list[Batch]) -> tf.Tensor:
        train, replicas = self._train, self._devices.replicas
        examples = self._over_replicas(tf.add_n([tf.reduce_sum(batch[2]) for batch in batches]))
        loss, raw = self._gradients(batches, examples)
        variables = [v for g, v in zip(raw, self.variables, strict=True) if g is not None]
        gradients = [g for g in raw if g is not None]
        if train.clip_norm or (train.precision == "mixed_float16" and replicas > 1):
            # Keras would clip, and look for an overflow in, each replica's part by itself.
            gradients = self._over_replicas(gradients)
            if train.clip_norm:
                limit = self.optimizer.scale_loss(tf.constant(train.clip_norm))
                gradients, _ = tf.clip_by_global_norm(gradients, limit)
            gradients = [tf.math.scalar_mul(1 / replicas, g) for g in gradients]
        self.optimizer.apply(gradients, variables)
        return loss

    def _loss_and_gradients(
        self, batches: list[Batch], examples: tf.Tensor
    ) -> tuple[tf.Tensor, list[Any]]:
        """This replica's part of both. `examples` counts those of all replicas."""
        parts = self._devices.replicas * len(batches)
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
                    loss += tf.cast(tf.reduce_sum(penalty), tf.float32) / parts
                scaled = self.optimizer.scale_loss(loss)
            losses.append(loss)
            gradients = list(map(_added, gradients, tape.gradient(scaled, self.variables)))
        return tf.add_n(losses), gradients

    def _over_replicas(self, values: Any) -> Any:
        if self._devices.replicas == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values)

    def _validate(self, batches: Iterator[Batch], steps: tf.Tensor) -> None:
        for _ in tf.range(steps):
            self._devices.strategy.run(self._evaluate_batch, next(batches))

    def _evaluate_batch(self, inputs: Any, targets: Any, weights: tf.Tensor) -> None:
        self._objective.update(targets, self._model(inputs, training=False), weights)


def _added(total: Any, gradient: Any) -> Any:
    if total is None or gradient is None:
        return gradient if total is None else total
    return tf.convert_to_tensor(total) + tf.convert_to_tensor(gradient)
