"""The metrics that the loop logs, by name. All take logits."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf


def class_numbers(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns the class of sparse or dense targets. A mixed label counts as its larger part."""
    if is_dense(targets, logits):
        return tf.argmax(targets, axis=-1, output_type=tf.int32)
    return tf.cast(tf.reshape(targets, tf.shape(logits)[:-1]), tf.int32)


def is_dense(targets: tf.Tensor, logits: tf.Tensor) -> bool:
    return bool(targets.shape.rank == logits.shape.rank and targets.shape[-1] != 1)


def _right(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    guessed = tf.argmax(logits, axis=-1, output_type=tf.int32)
    return tf.cast(guessed == class_numbers(targets, logits), tf.float32)


def _among_five(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.math.in_top_k(class_numbers(targets, logits), logits, 5), tf.float32)


class Brier(keras.metrics.Metric):
    """The squared distance of the probabilities from the truth: 0 at best, and 2 at worst.

    It is the least of those at the given temperatures, by which the logits are divided.
    """

    def __init__(self, temperatures: Sequence[float] = (1.0,)) -> None:
        super().__init__(name="brier")
        self._temperatures = list(map(float, temperatures))
        self.sums = self.add_variable((len(temperatures),), "zeros", name="sums")
        self.seen = self.add_variable((), "zeros", name="seen")

    def update_state(self, targets: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor) -> None:
        truth = tf.one_hot(class_numbers(targets, logits), logits.shape[-1])
        probabilities = tf.nn.softmax(logits / tf.reshape(self._temperatures, [-1, 1, 1]))
        errors = tf.reduce_sum(tf.square(probabilities - truth), axis=-1)
        self.sums.assign_add(tf.linalg.matvec(errors, sample_weight))
        self.seen.assign_add(tf.reduce_sum(sample_weight))

    def result(self) -> tf.Tensor:
        return tf.math.divide_no_nan(tf.reduce_min(self.sums), tf.convert_to_tensor(self.seen))


class BalancedAccuracy(keras.metrics.Metric):
    """The mean recall of the classes that occur."""

    def __init__(self, classes: int) -> None:
        super().__init__(name="balanced_accuracy")
        self.counts = self.add_variable((2, classes), "zeros", name="right_and_seen")

    def update_state(self, targets: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor) -> None:
        weights = tf.stack([sample_weight * _right(targets, logits), sample_weight])
        self.counts.assign_add(
            weights @ tf.one_hot(class_numbers(targets, logits), logits.shape[-1])
        )

    def result(self) -> tf.Tensor:
        right, seen = tf.unstack(tf.convert_to_tensor(self.counts))
        return tf.reduce_sum(tf.math.divide_no_nan(right, seen)) / tf.math.count_nonzero(
            seen, dtype=tf.float32
        )


def mean_of(function: Callable[..., tf.Tensor], **args: Any) -> keras.metrics.Metric:
    return keras.metrics.MeanMetricWrapper(
        lambda targets, logits: function(targets, logits, **args)
    )


# Each is given the output's width, and the recipe's arguments.
METRICS: dict[str, Callable[..., keras.metrics.Metric]] = {
    "accuracy": lambda _: mean_of(_right),
    "balanced_accuracy": BalancedAccuracy,
    "top5_accuracy": lambda _: mean_of(_among_five),
    "brier": lambda _, **args: Brier(**args),
    "binary_accuracy": lambda _, **args: keras.metrics.BinaryAccuracy(**{"threshold": 0.0, **args}),
    "auc": lambda width, **args: keras.metrics.AUC(
        multi_label=True, num_labels=width, from_logits=True, **args
    ),
    "mae": lambda _: keras.metrics.MeanAbsoluteError(),
    "mse": lambda _: keras.metrics.MeanSquaredError(),
    "mape": lambda _: keras.metrics.MeanAbsolutePercentageError(),
}
