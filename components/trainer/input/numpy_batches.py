"""The same input pipeline as NumPy arrays, for training loops in other frameworks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from components.core.errors import InputError
from components.core.models.normalization import Normalization
from components.trainer.input.batches import Batch, ImageInput
from components.trainer.loop.feed import WorkerShard

Arrays = dict[str, NDArray[Any]]


def arrays(
    source: ImageInput,
    split: str,
    batch_dims: Sequence[int],
    share: WorkerShard,
    *,
    normalization: Normalization | None,
    dtype: str,
    transpose: bool,
    synthetic: bool,
    start_step: int,
) -> Iterator[Arrays]:
    if dtype not in ("float32", "bfloat16", "uint8") or (dtype == "uint8" and normalization):
        raise InputError(
            f"dtype can't be {dtype}. Use float32 or bfloat16, or uint8 without normalize."
        )
    if split not in source.data.shards:
        raise InputError(f"There is no split {split}, only {', '.join(source.data.shards)}.")
    if not batch_dims or min(batch_dims) < 1:
        raise InputError(f"batch_dims must be positive, as in (8, 32), but is {batch_dims}.")
    train = source.settings.train.model_copy(
        update={"batch_size": math.prod(batch_dims) * share.count}
    )
    source = ImageInput(
        source.folder, source.data, source.settings.model_copy(update={"train": train})
    )

    def arrange(batch: Batch) -> Batch:
        images = batch["images"]
        if normalization:
            images = tf.cast(images, tf.float32) * normalization.scale + normalization.offset
        batch = {**batch, "images": tf.cast(images, dtype)}
        batch = {
            name: tf.reshape(value, [*batch_dims, *value.shape[1:]])
            for name, value in batch.items()
        }
        if transpose:
            n = len(batch_dims) - 1
            batch["images"] = tf.transpose(batch["images"], [*range(n), n + 1, n + 2, n + 3, n])
        return batch

    if synthetic:
        arranged = source.synthetic(share).take(1).map(arrange).cache().repeat()
    else:
        batches = (
            source.training(start_step, share)
            if split == "train"
            else source.evaluation(split, share)
        )
        arranged = batches.map(arrange, tf.data.AUTOTUNE, deterministic=True).prefetch(2)
    return (dict(batch) for batch in arranged.as_numpy_iterator())
