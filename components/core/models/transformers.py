"""Vision transformers, with their own pooling, at any image size."""

import math
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.models import blocks, internals
from components.core.models.backbone import Backbone, Request
from components.core.models.normalization import Normalization
from components.core.recipe.training import Model

# By keras-hub's class: whether the mean of the patch tokens is joined to the class token. DINOv2's
# own linear classifiers do that, and ViT's and DeiT's read the class token alone.
POOLING = {
    "DINOV2Backbone": True,
    "DINOV3Backbone": True,
    "ViTBackbone": False,
    "DeiTBackbone": False,
}
# Patches along a side. With fewer, attention has nothing to work on. The most is DINOv2's largest
# size in training, beyond which the memory for attention soon runs out.
_FEWEST_PATCHES, _MOST_PATCHES = 4, 37


def is_pretrained_transformer(chosen: Model, network: keras.Layer) -> bool:
    return chosen.is_ready_made and chosen.is_pretrained and bool(blocks.attention_layers(network))


def build(
    preset: str, request: Request, arguments: dict[str, Any], scaling: Normalization
) -> Backbone:
    from keras_hub.models import Backbone as HubBackbone

    original = HubBackbone.from_preset(preset, request.pretrained, **arguments)
    patch = int(np.max(original.patch_size))
    # These networks take a square, so it gets the image's area.
    grid = round(math.sqrt(request.shape[0] * request.shape[1]) / patch)
    grid = min(max(grid, _FEWEST_PATCHES), _MOST_PATCHES)
    network, original_grid = original, original.image_shape[0] // patch
    if "image_shape" in request.args:
        grid = original_grid
    if grid != original_grid:
        shape = (grid * patch, grid * patch, 3)
        network = HubBackbone.from_preset(preset, False, **arguments, image_shape=shape)
        for weight, value in zip(network.weights, original.get_weights(), strict=True):
            is_same = tuple(weight.shape) == value.shape
            weight.assign(value if is_same else _resized_positions(value, original_grid, grid))
    if network.compute_dtype == "bfloat16":
        _fuse_gelu(network)
    pool = partial(_pool, grid * grid, POOLING[type(network).__name__])
    has_class_token = getattr(network, "use_class_token", True)
    return Backbone(
        network, scaling, tuple(network.image_shape[:2]), pool if has_class_token else None
    )


def _fuse_gelu(network: keras.Layer) -> None:
    """Has XLA compile GELU, which in bfloat16 otherwise takes a third of a step on a CPU."""
    fused = tf.function(keras.activations.gelu, jit_compile=True, autograph=False)
    for layer in internals.all_layers(network):
        if getattr(layer, "activation", None) is keras.activations.gelu:
            layer.activation = fused


def _pool(patches: int, joins_patches: bool, tokens: keras.KerasTensor) -> keras.KerasTensor:
    """The class token comes first, and the patches last. Register tokens lie between them."""
    layers, length = keras.layers, tokens.shape[1]
    first = layers.Flatten(name="class_token")(
        layers.Cropping1D((0, length - 1), name="first")(tokens)
    )
    if not joins_patches:
        return first
    rest = layers.Cropping1D((length - patches, 0), name="patches")(tokens)
    return layers.Concatenate(name="pool")(
        [first, layers.GlobalAveragePooling1D(name="mean")(rest)]
    )


def _resized_positions(table: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Interpolates position embeddings, whose last rows are a square grid, to another grid."""
    rows = table.reshape(-1, table.shape[-1])
    special, grid = rows[: -(before**2)], rows[-(before**2) :].reshape(before, before, -1)
    weights = _bicubic_weights(before, after)
    resized = np.einsum("ya,xb,abd->yxd", weights, weights, grid, optimize=True)
    joined = np.concatenate([special, resized.reshape(after**2, -1)])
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
