"""The default model of feature records: scaled numbers and categories, through dense layers."""

from collections.abc import Mapping, Sequence

import keras

from components.core.artifacts.ranges import Ranges
from components.core.features.values import Feature, safe_names
from components.core.models.heads import OutputLayers


def build(
    inputs: Mapping[str, Feature],
    categories: Mapping[str, list[str]],
    ranges: Ranges,
    top: OutputLayers,
    *,
    layers: Sequence[int] = (128, 128),
    activation: str = "relu",
) -> keras.Model:
    """Builds the model. It takes numbers as float32, and text as its category's index."""
    given, parts = {}, []
    for name, safe in safe_names(inputs).items():
        dtype = "int32" if name in categories else "float32"
        x = given[safe] = keras.Input(inputs[name].shape, name=safe, dtype=dtype)
        x = keras.layers.Flatten(dtype="float32")(x)
        if name in categories:
            x = keras.ops.one_hot(x, len(categories[name]) + 1, dtype="float32")
            x = keras.layers.Flatten(dtype="float32")(x)
        elif name in ranges:
            lowest, scale = ranges[name].min_and_scale()
            x = keras.layers.Rescaling(1.0, (-lowest).tolist(), dtype="float32")(x)
            x = keras.layers.Rescaling(scale.tolist(), dtype="float32")(x)
        parts.append(x)
    x = keras.ops.concatenate(parts, axis=-1)
    x = keras.ops.where(keras.ops.isfinite(x), x, 0.0)
    for number, units in enumerate(layers, 1):
        x = keras.layers.Dense(units, activation=activation, name=f"hidden_{number}")(x)
    return keras.Model(given, top(x), name="mlp")
