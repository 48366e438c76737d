"""Feeds the loop with a workspace's images, or with their features where those never change."""

import functools

import keras
import numpy as np
import tensorflow as tf

from components import progress
from components.trainer.input.batches import Batch, ImageInput, targets
from components.trainer.input.stores import free_memory
from components.trainer.loop.feed import Feed, Share


def for_loop(batches: tf.data.Dataset, source: ImageInput, training: bool) -> tf.data.Dataset:
    smoothing = source.settings.train.label_smoothing if training else 0.0

    def arrange(batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return (
            batch["images"],
            targets(batch, len(source.data.classes), smoothing),
            batch["weights"],
        )

    return batches.map(arrange)


def of_images(source: ImageInput) -> Feed:
    def train(start: int, share: Share) -> tf.data.Dataset:
        return for_loop(source.training(start, share), source, training=True)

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
    def computed(split: str) -> tuple[tf.Tensor, tf.Tensor]:
        size = source.data.examples[split]
        features, labels = [], []
        with progress.track(f"Computing features of {split}", size) as advance:
            for batch in source.evaluation(split):
                features.append(extract(batch["images"]).numpy())
                labels.append(batch["labels"].numpy())
                advance(min(len(labels) * batch_size, size))
        with tf.device("CPU"):
            return tf.constant(np.concatenate(features)[:size]), tf.constant(
                np.concatenate(labels)[:size]
            )

    def batches(split: str, start: int, share: Share) -> tf.data.Dataset:
        features, labels = computed(split)
        size, steps, mine = len(labels), source.steps(split), share.of(batch_size)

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
            return {
                "images": tf.gather(features, rows),
                "labels": tf.gather(labels, rows),
                "weights": tf.cast(real, tf.float32),
            }

        rows = tf.data.Dataset.counter(start // steps).flat_map(one_pass).skip(start % steps)
        return for_loop(rows.map(gather), source, training=split == "train")

    images = of_images(source)
    val = functools.partial(batches, "val", 0) if images.val else None
    return Feed(functools.partial(batches, "train"), images.steps, val, images.val_steps)
