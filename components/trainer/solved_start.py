"""Solves the head before a fine-tuning, and again after it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.models import internals
from components.core.models.classifier import Classifier
from components.core.models.heads import Span
from components.trainer.head_solving import HeadSolver
from components.trainer.loop.devices import Devices


@dataclass
class SolvedStart:
    built: Classifier
    make_solver: Callable[[], HeadSolver]  # It takes a pass over the examples.
    some_images: Callable[[], Vectors]
    spans: Mapping[str, Span]
    devices: Devices
    _softened: dict[str, LinearHead] = field(default_factory=dict)

    def solve(self) -> None:
        """Sets each output's dense layer to the best one for the backbone as it is now."""
        solver = self.make_solver()
        solved, vectors = solver.solved(), solver.embed(solver.rows.index.to_numpy())
        # These layers predict in 0..1, and the next one scales that to the label's range.
        for name, (lowest, spread) in self.spans.items():
            kernel, bias = solved[name]
            solved[name] = LinearHead(
                *(np.asarray(w / spread, np.float32) for w in (kernel, bias - lowest))
            )
        self._assign_heads(solved)
        for head in solver.heads:
            if head.task != "regression":
                kernel, bias = solved[head.name]
                scale = np.float32(max(float((vectors @ kernel).std(axis=0).mean()), 1.0))
                self._softened[head.name] = LinearHead(kernel / scale, bias / scale)

    def soften(self) -> None:
        """Makes the solved model fit to be trained. No answer changes.

        The heads are scaled down until their logits have a spread of 1. A solved head is sure of
        every training example, so it would teach the backbone little.
        """
        self._assign_heads(self._softened)
        for layer, (mean, variance) in self._batch_statistics().items():
            self._assign(layer, with_statistics(layer, mean, variance))

    def _batch_statistics(self) -> dict[keras.Layer, tuple[Any, Any]]:
        """Returns the mean and variance of what each batch normalisation that is trained gets."""
        layers = [
            layer
            for layer in internals.all_layers(self.built.backbone)
            if isinstance(layer, keras.layers.BatchNormalization)
            and (layer.trainable and layer.scale and layer.center)
        ]
        if not layers:
            return {}
        statistics = {}

        def measure(layer: keras.Layer, inputs: Any) -> None:
            rank = len(inputs.shape)
            axes = [axis for axis in range(rank) if axis != layer.axis % rank]
            statistics[layer] = ops.moments(ops.cast(inputs, "float32"), axes)

        with internals.watching(layers, measure):
            self.built.features(self.some_images(), training=False)
        return statistics

    def _assign_heads(self, heads: Mapping[str, LinearHead]) -> None:
        for name, weights in heads.items():
            self._assign(self.built.dense[name], list(weights))

    def _assign(self, layer: keras.Layer, weights: list[Vectors]) -> None:
        with self.devices.strategy.scope():
            layer.set_weights(list(map(self.devices.of_chief, weights)))


def with_statistics(layer: keras.Layer, mean: Any, variance: Any) -> list[Vectors]:
    """Returns weights with which a batch normalisation does the same, on other statistics.

    In training it takes each batch's statistics in place of those of its pretraining. Without
    this, the first step would give other features than the head was solved for.
    """
    gamma, beta, old_mean, old_variance = layer.get_weights()
    mean, variance = np.asarray(mean), np.asarray(variance)
    slope = gamma / np.sqrt(old_variance + layer.epsilon)
    gamma, beta = slope * np.sqrt(variance + layer.epsilon), beta + slope * (mean - old_mean)
    return [gamma, beta, mean, variance]
