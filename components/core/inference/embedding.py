"""Gives an example's embedding: the exported model's preprocessing, and then a backbone."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from components.core.artifacts.embeddings import Vectors
from components.core.images.geometry import Box
from components.core.inference.preprocessing import Preprocessing

if TYPE_CHECKING:
    import keras

BATCH = 16
Network = Callable[[Vectors], Vectors]  # From a batch of pixels to their embeddings.


def embed(
    examples: Iterable[tuple[bytes, Box]], preprocess: Preprocessing, network: Network
) -> Vectors:
    """Returns a row for each encoded image and its box. It holds one batch of them at a time."""
    stream, parts = iter(examples), []
    while batch := list(islice(stream, BATCH)):
        images, boxes = zip(*batch, strict=True)
        parts.append(network(preprocess(images, boxes)))
    return np.concatenate(parts)


def in_tensorflow(features: "keras.Model", device: str | None = None) -> Network:
    """Returns a function that runs a Keras model of features as in inference."""
    import tensorflow as tf

    pixels = [tf.TensorSpec(features.input.shape)]
    function = tf.function(lambda x: features(x, training=False), input_signature=pixels)

    def run(batch: Vectors) -> Vectors:
        place: Any = tf.device(device) if device else nullcontext()
        with place:
            return np.asarray(function(batch), np.float32)

    return run
