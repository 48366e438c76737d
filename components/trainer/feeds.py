"""Feeds the loop with a workspace's images, or with their features where those never change."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from components import progress
from components.features import tensors
from components.features.heads import by_key, heads_of
from components.trainer.input import mixing
from components.trainer.input.batches import Batch, ImageInput, targets
from components.trainer.input.stores import free_memory
from components.trainer.loop.feed import Feed, Share


def for_loop(batches: tf.data.Dataset, source: ImageInput, training: bool) -> tf.data.Dataset:
    smoothing = source.settings.train.label_smoothing if training else 0.0

    heads = heads_of(source.settings.outputs, source.data.features)

    def arrange(batch: Batch) -> tuple[tf.Tensor, Any, tf.Tensor]:
        if not heads:
            wanted = targets(batch, len(source.data.classes), smoothing)
            return batch["images"], wanted, batch["weights"]
        found = tensors.targets(batch["targets"], heads, smoothing)
        if "ratio" in batch:
            own = batch["ratio"][:, tf.newaxis]
            found = {key: own * t + (1 - own) * mixing.partners(t) for key, t in found.items()}
        return batch["images"], by_key(found), batch["weights"]

    return batches.map(arrange)


def of_images(source: ImageInput, prefetch: bool = True) -> Feed:
    def train(start: int, share: Share) -> tf.data.Dataset:
        return for_loop(source.training(start, share, prefetch), source, training=True)

    def val(share: Share) -> tf.data.Dataset:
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
    batch_size, seed = source.settings.train.batch_size, source.settings.seed
    extract = tf.function(lambda images: tf.cast(extractor(images, training=False), tf.float32))

    @functools.cache
    def computed(split: str) -> Batch:
        size, parts = source.data.examples[split], []
        with progress.track(f"Computing features of {split}", size) as advance:
            for batch in source.evaluation(split):
                found = {**batch, "images": extract(batch["images"])}
                parts.append({name: value.numpy() for name, value in found.items()})
                advance(min(len(parts) * batch_size, size))
        with tf.device("CPU"):
            return {
                name: tf.constant(np.concatenate([part[name] for part in parts])[:size])
                for name in parts[0]
            }

    def batches(split: str, start: int, share: Share) -> tf.data.Dataset:
        kept = computed(split)
        size, steps, mine = len(kept["labels"]), source.steps(split), share.of(batch_size)

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            order = tf.argsort(
                tf.random.stateless_uniform([size], tf.stack([seed, number]), dtype=tf.float64)
            )
            places = tf.reshape(tf.range(steps * batch_size), [steps, share.count, mine])[
                :, share.index
            ]
            return tf.data.Dataset.from_tensor_slices(
                (tf.gather(order, places % size), places < size)
            )

        def gather(rows: tf.Tensor, real: tf.Tensor) -> Batch:
            found = {name: tf.gather(values, rows) for name, values in kept.items()}
            return {**found, "weights": tf.cast(real, tf.float32)}

        rows = tf.data.Dataset.counter(start // steps).flat_map(one_pass).skip(start % steps)
        return for_loop(rows.map(gather), source, training=split == "train")

    images = of_images(source)
    val = functools.partial(batches, "val", 0) if images.val else None
    return Feed(functools.partial(batches, "train"), images.steps, val, images.val_steps)
