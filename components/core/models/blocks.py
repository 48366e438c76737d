"""Divides a backbone into blocks, which fine-tuning freezes or gives their own learning rates."""

import keras

from components.core.models import internals

Block = list[keras.Layer]


def of(network: keras.Layer) -> list[Block]:
    """Returns the layers that have weights, by block. The first block is the stem.

    A block is a transformer layer, a residual block, or a convolution with its normalisation.
    """
    blocks: list[Block] = []
    for segment in _segments(network):
        layers = [layer for layer in segment if layer.weights]
        if blocks and not any(map(_has_kernel, layers)):
            blocks[-1] += layers
        elif any(map(_has_kernel, layers)):
            blocks.append(layers)
    return blocks


def train_only_last(network: keras.Layer, number: int) -> None:
    """Freezes all but the last blocks."""
    for block in of(network)[:-number]:
        for layer in block:
            layer.trainable = False


def rate_factors(network: keras.Layer, decay: float) -> dict[int, float]:
    """Returns each weight's share of the last block's learning rate, by the weight's `id`."""
    return {
        id(weight): decay**depth
        for depth, block in enumerate(reversed(of(network)))
        for layer in block
        for weight in layer.weights
    }


def attention_layers(layer: keras.Layer) -> list[keras.Layer]:
    return [part for part in internals.all_layers(layer) if "Attention" in type(part).__name__]


def _segments(network: keras.Layer) -> list[Block]:
    """Cuts the network wherever no shortcut passes, and between a transformer's layers."""
    segments: list[Block] = []
    for segment in internals.between_shortcuts(network):
        inner = internals.inner_layers(segment[0]) if len(segment) == 1 else []
        if inner and isinstance(segment[0], keras.Model) and segment[0] is not network:
            segments += _segments(segment[0])
        elif sum(bool(attention_layers(layer)) for layer in inner) > 1:
            segments += [[layer] for layer in inner]
        else:
            segments.append(segment)
    return segments


def _has_kernel(layer: keras.Layer) -> bool:
    return any("kernel" in weight.name for weight in layer.weights)
