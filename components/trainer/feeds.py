"""Feeds the loop with images, or with their features where those never change."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from components.core.features import tensors
from components.core.features.heads import by_key
from components.core.recipe.outputs import PLAIN
from components.core.storage import records
from components.trainer.decisions.images import Embed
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
    def train(start: int, worker: WorkerShard) -> tf.data.Dataset:
        return for_loop(source.training(start, worker, prefetch), source, training=True)

    def val(worker: WorkerShard) -> tf.data.Dataset:
        return for_loop(source.evaluation("val", worker), source, training=False)

    if "val" not in source.data.shards:
        return Feed(train, source.steps("train"))
    return Feed(train, source.steps("train"), val, source.steps("val"))


def of_features(source: ImageInput, embed: Embed) -> Feed:
    """Embeds each split once, when the loop first asks, and shuffles the rows in memory."""
    batch_size, seed = source.settings.train.batch_size, source.settings.seed

    @functools.cache
    def columns(split: str) -> Batch:
        vectors = embed(split, np.arange(source.data.examples[split]))
        labels = list(source.data.read_labels(source.folder, split))
        with tf.device("CPU"):
            return {"images": tf.constant(vectors), "targets": tf.constant(labels)}

    def batches(split: str, start: int, worker: WorkerShard) -> tf.data.Dataset:
        kept, size, steps = columns(split), source.data.examples[split], source.steps(split)
        shape = [steps, worker.count, worker.of(batch_size)]

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            draws = tf.random.stateless_uniform([size], tf.stack([seed, number]), dtype=tf.float64)
            places = tf.reshape(tf.range(steps * batch_size), shape)[:, worker.index]
            rows = tf.gather(tf.argsort(draws), places % size)
            return tf.data.Dataset.from_tensor_slices((rows, places < size))

        def gather(rows: tf.Tensor, real: tf.Tensor) -> Batch:
            batch = {name: tf.gather(values, rows) for name, values in kept.items()}
            return {**batch, "weights": tf.cast(real, tf.float32)}

        rows = tf.data.Dataset.counter(start // steps).flat_map(one_pass).skip(start % steps)
        return for_loop(rows.map(gather), source, training=split == "train")

    images = of_images(source)
    val = functools.partial(batches, "val", 0) if images.val else None
    return Feed(functools.partial(batches, "train"), images.steps, val, images.val_steps)
