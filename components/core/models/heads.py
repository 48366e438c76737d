"""The last layers: for each output, a dense layer in float32."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.transformed import Transformed
from components.core.features.heads import Head, by_key
from components.core.recipe.schema import Training

Span = tuple[NDArray[Any], NDArray[Any]]


def label_spans(settings: Training, data: Transformed, by_default: bool) -> dict[str, Span]:
    """Returns the minimum and spread of each label that the model predicts in 0..1."""
    spans = {}
    for head in data.heads(settings):
        wanted = settings.all_outputs[head.name].scale
        if head.task == "regression" and (by_default if wanted is None else wanted):
            lowest, scale = data.ranges[head.label].min_and_scale()
            spans[head.name] = lowest, np.divide(1, scale, out=np.ones_like(scale), where=scale > 0)
    return spans


class OutputLayers:
    def __init__(
        self, heads: Sequence[Head], spans: Mapping[str, Span], dropout: float, start: str
    ) -> None:
        self._heads = heads
        self._dropout = keras.layers.Dropout(dropout, name="dropout") if dropout else None
        self.dense = {
            head.name: keras.layers.Dense(
                head.width,
                kernel_initializer="zeros" if head.name in spans else start,
                dtype="float32",
                name=head.named("logits"),
            )
            for head in heads
        }
        self._unscale = {
            name: keras.layers.Rescaling(
                spread.tolist(), lowest.tolist(), dtype="float32", name=f"{name}_unscale"
            )
            for name, (lowest, spread) in spans.items()
        }

    def __call__(self, features: keras.KerasTensor) -> Any:
        features = self._dropout(features) if self._dropout else features
        logits = {}
        for head in self._heads:
            logits[head.key] = self.dense[head.name](features)
            if head.name in self._unscale:
                logits[head.key] = self._unscale[head.name](logits[head.key])
        return by_key(logits)
