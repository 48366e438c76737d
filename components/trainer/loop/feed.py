"""The loop's input: batches of (inputs, targets, weights), where a weight of 0 is padding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from components.core.errors import InputError


@dataclass(frozen=True)
class WorkerShard:
    """The part of each batch that one of `count` workers takes."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise InputError(
                f"Of {self.count} hosts, counted from 0, none has the index {self.index}."
            )

    def of(self, batch_size: int) -> int:
        if batch_size % self.count:
            raise InputError(
                f"train.batch_size is over all devices, so {self.count} must divide it, but it is "
                f"{batch_size}. Use {batch_size + -batch_size % self.count}."
            )
        return batch_size // self.count


ONE_WORKER = WorkerShard()


@dataclass(frozen=True)
class Feed:
    """`train(step, worker)` is endless from that step; `val(worker)` has `val_steps` batches."""

    train: Callable[[int, WorkerShard], tf.data.Dataset]
    steps: int  # In one pass over the training data.
    val: Callable[[WorkerShard], tf.data.Dataset] | None = None
    val_steps: int = 0

    @classmethod
    def of_datasets(
        cls, train: tf.data.Dataset, val: tf.data.Dataset | None = None, steps: int | None = None
    ) -> "Feed":
        """Makes a feed from global batches of (inputs, targets) or (inputs, targets, weights).

        Every worker must be given the same datasets; each takes its part of every batch.
        """
        steps = steps or _length(train, "train")

        def training(start: int, worker: WorkerShard) -> tf.data.Dataset:
            # All the way from the start, since each pass of a shuffled dataset has its own order.
            return _shared(train.repeat().skip(start), worker)

        if val is None:
            return cls(training, steps)
        return cls(training, steps, lambda worker: _shared(val, worker), _length(val, "val"))


def _length(dataset: tf.data.Dataset, name: str) -> int:
    length = int(dataset.cardinality())
    if length == tf.data.UNKNOWN_CARDINALITY:
        length = int(dataset.reduce(0, lambda seen, _: seen + 1))
    if length <= 0:
        mend = (
            "Give train.steps_per_epoch."
            if length and name == "train"
            else "It must hold batches, and end."
        )
        raise InputError(f"The {name} dataset is {'endless' if length else 'empty'}. {mend}")
    return length


def _shared(dataset: tf.data.Dataset, worker: WorkerShard) -> tf.data.Dataset:
    def weighted(inputs: Any, targets: Any, weights: tf.Tensor | None = None) -> Any:
        if weights is None:
            weights = tf.ones(tf.shape(tf.nest.flatten(targets)[0])[:1])
        batch = inputs, targets, tf.cast(weights, tf.float32)
        return batch if worker.count == 1 else part(batch, worker.index, worker.count)

    return dataset.map(weighted).prefetch(tf.data.AUTOTUNE)


def part(batch: tuple[Any, Any, tf.Tensor], index: int | tf.Tensor, parts: int) -> Any:
    """Returns one of several equal parts of a batch. The last is padded if need be."""
    size = tf.shape(batch[2])[0]
    each = -(-size // parts)
    wanted = tf.range(each) + tf.cast(index, tf.int32) * each
    inputs, targets, weights = tf.nest.map_structure(lambda t: tf.gather(t, wanted % size), batch)
    return inputs, targets, tf.where(wanted < size, weights, 0.0)
