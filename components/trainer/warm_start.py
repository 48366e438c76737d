"""Starts a training from the weights of an earlier model."""

from collections.abc import Mapping, Sequence

import keras

from components.core.artifacts.card import ModelCard
from components.core.features.heads import Head
from components.core.models import saved_model


def places(model: keras.Model, dense: Mapping[str, keras.Layer]) -> dict[str, int]:
    """Returns the index of each output's kernel in the model's weights. Its bias follows it."""
    numbers = {id(weight): number for number, weight in enumerate(model.weights)}
    return {name: numbers[id(layer.kernel)] for name, layer in dense.items()}


def trunk(model: keras.Model, dense: Mapping[str, keras.Layer]) -> list[keras.Variable]:
    of_heads = {id(weight) for layer in dense.values() for weight in layer.weights}
    return [weight for weight in model.weights if id(weight) not in of_heads]


def take_weights(
    model: keras.Model, dense: Mapping[str, keras.Layer], heads: Sequence[Head], folder: str
) -> None:
    """Copies the backbone's weights, and each output's for the classes that it still has."""
    card, weights = ModelCard.load(folder), saved_model.load_weights(folder)
    of_heads = {place + n for place in card.head_weights.values() for n in (0, 1)}
    shared = (value for place, value in enumerate(weights) if place not in of_heads)
    for weight, value in zip(trunk(model, dense), shared, strict=True):
        weight.assign(value)
    earlier = {(head.name, head.task): head for head in card.heads}
    for head in heads:
        before = earlier.get((head.name, head.task))
        if before is None or head.name not in dense:
            continue
        was, now = (
            {name: n for n, name in enumerate(h.classes or map(str, range(h.width)))}
            for h in (before, head)
        )
        kept = [name for name in now if name in was]
        values, place = dense[head.name].get_weights(), card.head_weights[head.name]
        for value, old in zip(values, weights[place : place + 2], strict=True):
            value[..., [now[name] for name in kept]] = old[..., [was[name] for name in kept]]
        dense[head.name].set_weights(values)
