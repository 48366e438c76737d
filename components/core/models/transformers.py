"""Vision transformers, with their own pooling, at any image size and shape."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Pool
from components.core.models import blocks, internals
from components.core.models.depths import Depth, Reader, as_grid
from components.core.recipe.training import Model

# By keras-hub's class. DINOv2's own linear classifiers join the mean of the patches to the class
# token, and ViT's and DeiT's read the class token alone.
POOLING: dict[str, tuple[Pool, ...]] = {
    "DINOV2Backbone": ("token", "mean"),
    "DINOV3Backbone": ("token", "mean"),
    "ViTBackbone": ("token",),
    "DeiTBackbone": ("token",),
}
# Patches along a side of a square. With fewer, attention has nothing to work on. The most is
# DINOv2's largest size in training, beyond which the memory for attention soon runs out.
_FEWEST_PATCHES, _MOST_PATCHES = 4, 37

Grid = tuple[int, int]


def is_pretrained_transformer(chosen: Model, network: keras.Layer) -> bool:
    return chosen.is_ready_made and chosen.is_pretrained and bool(blocks.attention_layers(network))


def reader(original: keras.Model, size: tuple[int, int], number: int) -> Reader:
    """Joins a keras-hub transformer's layers anew, and reads `number` evenly spaced blocks.

    keras-hub's own model takes only the size that it was made for, and DINOv2's only a square.
    """
    patch = int(np.max(original.patch_size))
    zoom = min(1.0, _MOST_PATCHES * patch / math.sqrt(math.prod(size)))
    rows, columns = (max(round(side * zoom / patch), _FEWEST_PATCHES) for side in size)
    images = keras.Input((rows * patch, columns * patch, 3))
    outputs = _block_outputs(original, images, (rows, columns))
    norm = getattr(original, "layernorm", None) or original.layers[-1].layer_norm
    chosen = sorted({math.ceil(len(outputs) * n / number) for n in range(1, number + 1)})
    read = [norm(outputs[place - 1]) for place in reversed(chosen)]
    network, taps = (keras.Model(images, ends, name=original.name) for ends in (read[0], read))
    internals.mend_configs(network)
    if original.compute_dtype == "bfloat16":
        _fuse_gelu(network)
    has_token = getattr(original, "use_class_token", True)

    def depths(pixels: keras.KerasTensor) -> list[Depth]:
        return [
            Depth(as_grid(tokens, (rows, columns)), tokens[:, 0] if has_token else None)
            for tokens in keras.tree.flatten(taps(pixels))
        ]

    own: tuple[Pool, ...] = POOLING[type(original).__name__] if has_token else ("mean",)
    return Reader(network, depths, own, images.shape[1:3])


def _block_outputs(
    original: keras.Model, images: keras.KerasTensor, grid: Grid
) -> list[keras.KerasTensor]:
    tokens, arguments = _stem(original, images, grid), {}
    if rope := getattr(original, "rope_embedding", None):  # DINOv3's positions.
        prefix = 1 + original.num_register_tokens
        arguments = {"position_embeddings": rope(images), "num_prefix_tokens": prefix}
    if type(original).__name__ == "DeiTBackbone":  # Keras refuses its blocks' None.
        arguments = {"return_attention_scores": True}
    encoder, outputs = getattr(original, "encoder", None) or original.layers[-1], []
    for block in filter(blocks.attention_layers, internals.inner_layers(encoder)):
        tokens = keras.tree.flatten(block(tokens, **arguments))[0]
        outputs.append(tokens)
    return outputs


def _stem(original: keras.Model, images: keras.KerasTensor, grid: Grid) -> keras.KerasTensor:
    """Cuts the images into tokens with a copy of the first layer, whose positions fit the grid."""
    first = getattr(original, "embeddings", None) or original.layers[1]
    config = internals.config_of(first)
    config |= dict.fromkeys(config.keys() & {"image_shape", "image_size"}, images.shape[1:3])
    tokens = (stem := type(first).from_config(config))(images)
    rows, columns = np.array(original.image_shape[:2]) // original.patch_size
    for weight, given in zip(stem.weights, first.weights, strict=True):
        value = given.numpy()
        # DINOv2 also keeps a table that it never reads, and doesn't train.
        is_positions = "position" in given.path and given.trainable
        weight.assign(_resized_positions(value, (rows, columns), grid) if is_positions else value)
    return tokens


def _fuse_gelu(network: keras.Layer) -> None:
    """Has XLA compile GELU, which in bfloat16 otherwise takes a third of a step on a CPU."""

    def gelu(values: tf.Tensor) -> tf.Tensor:
        # Keras's has erfc, which is slower than erf, and rounds to bfloat16 after each operation.
        exact = tf.cast(values, tf.float32)
        return tf.cast(exact * (1 + tf.math.erf(exact * math.sqrt(0.5))) / 2, values.dtype)

    fused = tf.function(gelu, jit_compile=True, autograph=False)
    for layer in internals.all_layers(network):
        if getattr(layer, "activation", None) is keras.activations.gelu:
            layer.activation = fused


def _resized_positions(table: NDArray[Any], before: Grid, after: Grid) -> NDArray[Any]:
    """Interpolates position embeddings, whose last rows are a grid, to another grid."""
    rows, patches = table.reshape(-1, table.shape[-1]), math.prod(before)
    special, grid = rows[:-patches], rows[-patches:].reshape(*before, -1)
    down, across = map(_bicubic_weights, before, after)
    resized = np.einsum("ya,xb,abd->yxd", down, across, grid, optimize=True)
    joined = np.concatenate([special, resized.reshape(math.prod(after), -1)])
    return joined.reshape(*table.shape[:-2], *joined.shape).astype(table.dtype)


def _bicubic_weights(before: int, after: int) -> NDArray[np.float64]:
    """PyTorch's bicubic kernel, with a = -0.75, which these models were trained with.

    TensorFlow's and Pillow's have a = -0.5, and give the network other position embeddings.
    """
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, np.newaxis] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, np.newaxis])
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
    weights = np.zeros((after, before))
    places = np.arange(after)[:, np.newaxis], taps.clip(0, before - 1)
    np.add.at(weights, places, np.where(gap <= 1, near, far))
    return weights
