"""Feeds the loop with images, or with their features where those never change."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from components.core import progress
from components.core.features import tensors
from components.core.features.heads import by_key
from components.core.recipe.outputs import PLAIN
from components.core.stage.memory import free_memory
from components.core.storage import records
from components.trainer.input import mixing
from components.trainer.input.batches import Batch, ImageInput
from components.trainer.input.compiled import without_autograph
from components.trainer.loop.feed import Feed, WorkerShard


@without_autograph
def for_loop(batches: tf.data.Dataset, source: ImageInput, training: bool) -> tf.data.Dataset:
    smoothing = source.settings.train.label_smoothing if training else 0.0

    heads = source.data.heads(source.settings)
    # An image's plain label is stored as its class alone. Here it gets the form of other labels.
    plain = [records.serialize({PLAIN: [name]}) for name in source.data.classes]

    def arrange(batch: Batch) -> tuple[tf.Tensor, Any, tf.Tensor]:
        labels = batch["targets"] if "targets" in batch else tf.gather(plain, batch["labels"])
        targets = tensors.targets(labels, heads, smoothing)
        if "ratio" in batch:
            targets = {key: mixing.blend(t, batch["ratio"]) for key, t in targets.items()}
        return batch["images"], by_key(targets), batch["weights"]

    return batches.map(arrange)


def of_images(source: ImageInput, prefetch: bool = True) -> Feed:
    def train(start: int, share: WorkerShard) -> tf.data.Dataset:
        return for_loop(source.training(start, share, prefetch), source, training=True)

    def val(share: WorkerShard) -> tf.data.Dataset:
        return for_loop(source.evaluation("val", share), source, training=False)

    if "val" not in source.data.shards:
        return Feed(train, source.steps("train"))
    return Feed(train, source.steps("train"), val, source.steps("val"))


def features_fit(source: ImageInput, extractor: keras.Model) -> bool:
    return bool(
        4 * sum(source.data.examples.values()) * extractor.output_shape[-1] < free_memory() / 3
    )


def of_features(source: ImageInput, extractor: keras.Model) -> Feed:
    """Runs the backbone over each image once, when the loop first asks."""
    batch_size = source.settings.train.batch_size
    extract = tf.function(lambda images: tf.cast(extractor(images, training=False), tf.float32))

    def rows_of(split: str) -> Callable[[tf.Tensor], Batch]:
        size, parts = source.data.examples[split], []
        with progress.track(f"Computing features of {split}", size) as advance:
            for batch in source.evaluation(split):
                row = {**batch, "images": extract(batch["images"])}
                parts.append({name: value.numpy() for name, value in row.items()})
                advance(min(len(parts) * batch_size, size))
        with tf.device("CPU"):
            kept = {
                name: tf.constant(np.concatenate([part[name] for part in parts])[:size])
                for name in parts[0]
            }
        return lambda rows: {name: tf.gather(values, rows) for name, values in kept.items()}

    return of_rows(source, rows_of)


def of_rows(source: ImageInput, rows_of: Callable[[str], Callable[[tf.Tensor], Batch]]) -> Feed:
    """Shuffles examples that can be read in any order. `rows_of` opens a split, once."""
    batch_size, seed, opened = (
        source.settings.train.batch_size,
        source.settings.seed,
        functools.cache(rows_of),
    )

    def batches(split: str, start: int, share: WorkerShard) -> tf.data.Dataset:
        read, size, steps = opened(split), source.data.examples[split], source.steps(split)
        shape = [steps, share.count, share.of(batch_size)]

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            draws = tf.random.stateless_uniform([size], tf.stack([seed, number]), dtype=tf.float64)
            places = tf.reshape(tf.range(steps * batch_size), shape)[:, share.index]
            rows = tf.gather(tf.argsort(draws), places % size)
            return tf.data.Dataset.from_tensor_slices((rows, places < size))

        def gather(rows: tf.Tensor, real: tf.Tensor) -> Batch:
            return {**read(rows), "weights": tf.cast(real, tf.float32)}

        rows = tf.data.Dataset.counter(start // steps).flat_map(one_pass).skip(start % steps)
        return for_loop(rows.map(gather), source, training=split == "train")

    images = of_images(source)
    val = functools.partial(batches, "val", 0) if images.val else None
    return Feed(functools.partial(batches, "train"), images.steps, val, images.val_steps)
