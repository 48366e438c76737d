"""The losses and metrics of a model's outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import keras
import tensorflow as tf

from components.core import user_code
from components.core.errors import InputError, nearest
from components.core.recipe.training import Loss, Named, is_users_code
from components.trainer.loop.metrics import METRICS, class_numbers, is_dense, mean_of

PerExample = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _dense(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    if is_dense(targets, logits):
        return tf.cast(targets, logits.dtype)
    return tf.one_hot(class_numbers(targets, logits), logits.shape[-1])


def _cross_entropy(targets: tf.Tensor, logits: tf.Tensor, **args: Any) -> tf.Tensor:
    return keras.losses.categorical_crossentropy(
        _dense(targets, logits), logits, from_logits=True, **args
    )


# Each loss, and the metrics that come with it.
LOSSES: dict[str, tuple[Callable[..., tf.Tensor], tuple[str, ...]]] = {
    "cross_entropy": (_cross_entropy, ("accuracy", "balanced_accuracy", "top5_accuracy")),
    "binary_cross_entropy": (
        partial(keras.losses.binary_crossentropy, from_logits=True),
        ("binary_accuracy", "auc"),
    ),
    "mae": (keras.losses.mean_absolute_error, ("mae", "mse", "mape")),
    "mse": (keras.losses.mean_squared_error, ("mae", "mse", "mape")),
    "mape": (keras.losses.mean_absolute_percentage_error, ("mae", "mse", "mape")),
}


@dataclass(frozen=True)
class Output:
    loss: Named = field(default_factory=Loss)
    weight: float = 1.0
    metrics: Sequence[Named] = ()
    class_weights: Sequence[float] | None = None
    width: int | None = None  # By default that of a functional model's output.


class Objective:
    """The losses and metrics. Make it in the strategy's scope. A single output is named ""."""

    def __init__(
        self, outputs: Mapping[str, Output], widths: Mapping[str, int], code_folder: str
    ) -> None:
        self._outputs = outputs
        self._losses = {name: _loss(output.loss, code_folder) for name, output in outputs.items()}
        self.metrics: dict[str, keras.metrics.Metric] = {"loss": keras.metrics.Mean()}
        self._metrics_of: dict[str, list[keras.metrics.Metric]] = {name: [] for name in outputs}
        for name, output in outputs.items():
            prefix = f"{name}_" if name else ""
            if name:
                self.metrics[f"{prefix}loss"] = keras.metrics.Mean()
            usual = LOSSES[output.loss.name][1] if output.loss.name in LOSSES else ()
            wanted = [Named(name=m) for m in usual if m != "top5_accuracy" or widths[name] > 5]
            for short, named in {m.short_name: m for m in (*wanted, *output.metrics)}.items():
                self.metrics[prefix + short] = _metric(named, widths[name], code_folder)
                self._metrics_of[name].append(self.metrics[prefix + short])

    def update(self, targets: Any, predictions: Any, weights: tf.Tensor) -> tf.Tensor:
        """Updates the metrics, and gives the weighted sum of the examples' losses."""
        total = tf.zeros_like(weights)
        for name, output in self._outputs.items():
            target, logits = (targets[name], predictions[name]) if name else (targets, predictions)
            # Where a record has several items, its loss is their mean. Metrics pool all items.
            owners, each = None, weights
            if isinstance(target, tf.RaggedTensor):
                owners, each = target.value_rowids(), tf.gather(weights, target.value_rowids())
                target, logits = target.values, logits.flat_values
            logits = tf.cast(logits, tf.float32)
            if output.loss.name in LOSSES and output.loss.name != "cross_entropy":
                target = tf.reshape(tf.cast(target, tf.float32), tf.shape(logits))
            with user_code.as_input_error(f"The loss {output.loss.name}"):
                losses = self._losses[name](target, logits)
                if losses.shape.rank == 0:
                    raise ValueError("it must give one value for each example, not their mean")
            losses = tf.reduce_mean(losses, axis=list(range(1, losses.shape.rank)))
            if output.class_weights is not None:
                losses *= tf.linalg.matvec(
                    _dense(target, logits), tf.constant(output.class_weights, tf.float32)
                )
            if owners is not None:
                losses = tf.math.unsorted_segment_mean(losses, owners, tf.size(weights))
            total += output.weight * losses
            if name:
                self.metrics[f"{name}_loss"].update_state(losses, sample_weight=weights)
            for metric in self._metrics_of[name]:
                metric.update_state(target, logits, sample_weight=each)
        self.metrics["loss"].update_state(total, sample_weight=weights)
        return tf.reduce_sum(total * weights)

    def _variables(self) -> dict[str, keras.Variable]:
        return {
            f"{name}_{n}": variable
            for name, metric in self.metrics.items()
            for n, variable in enumerate(metric.variables)
        }

    def snapshot(self) -> dict[str, Any]:
        """The running sums, by name, so that a resumed training may log other metrics."""
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name, variable in self._variables().items():
            if name in snapshot and snapshot[name].shape == tuple(variable.shape):
                variable.assign(snapshot[name])

    def take_results(self) -> dict[str, float]:
        """The metrics over all workers since the last call. All workers must ask together."""
        results = {name: float(metric.result()) for name, metric in self.metrics.items()}
        for metric in self.metrics.values():
            metric.reset_state()
        return results


def _loss(named: Named, code_folder: str) -> PerExample:
    if not is_users_code(named.name):
        if named.name not in LOSSES:
            raise InputError(f"train.loss can't be {named.name}. {nearest(named.name, LOSSES)}")
        return partial(LOSSES[named.name][0], **named.args)
    custom = user_code.load(named.name, code_folder)
    if not inspect.isclass(custom):
        return partial(custom, **named.args)
    with user_code.as_input_error(named.name):
        loss: Any = custom(**named.args)
    # Not the object itself, which would give the mean.
    return cast(PerExample, loss.call)


def _metric(named: Named, width: int, code_folder: str) -> keras.metrics.Metric:
    if not is_users_code(named.name) and named.name not in METRICS:
        raise InputError(f"train.metrics can't hold {named.name}. {nearest(named.name, METRICS)}")
    with user_code.as_input_error(f"The metric {named.name}"):
        if named.name in METRICS:
            return METRICS[named.name](width, **named.args)
        custom = user_code.load(named.name, code_folder)
        return custom(**named.args) if inspect.isclass(custom) else mean_of(custom, **named.args)
