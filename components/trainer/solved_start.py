"""Starts a fine-tuning from the frozen model: the pretrained backbone, and its solved head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import keras
import numpy as np

from components.core.artifacts.linear_heads import LinearHead
from components.core.models.heads import Span
from components.trainer.head_solving import HeadSolver
from components.trainer.loop.devices import Devices


@dataclass
class SolvedStart:
    make_solver: Callable[[], HeadSolver]  # It takes a pass over the examples.
    dense: Mapping[str, keras.Layer]  # Each output's last layer.
    spans: Mapping[str, Span]
    devices: Devices
    _softened: dict[str, LinearHead] = field(default_factory=dict)

    def solve(self) -> None:
        """Sets each output's dense layer."""
        solver = self.make_solver()
        solved, vectors = solver.solved(), solver.embed(solver.rows.index.to_numpy())
        # These layers predict in 0..1, and the next one scales that to the label's range.
        for name, (lowest, spread) in self.spans.items():
            kernel, bias = solved[name]
            solved[name] = LinearHead(
                *(np.asarray(w / spread, np.float32) for w in (kernel, bias - lowest))
            )
        self._assign(solved)
        for head in solver.heads:
            if head.task != "regression":
                kernel, bias = solved[head.name]
                scale = np.float32(max(float((vectors @ kernel).std(axis=0).mean()), 1.0))
                self._softened[head.name] = LinearHead(kernel / scale, bias / scale)

    def soften(self) -> None:
        """Scales the heads down until their logits have a spread of 1. No answer changes.

        A solved head is sure of every training example, so it would teach the backbone little,
        and its large weights would magnify each small change in the features.
        """
        self._assign(self._softened)

    def _assign(self, heads: Mapping[str, LinearHead]) -> None:
        with self.devices.strategy.scope():
            for name, weights in heads.items():
                self.dense[name].set_weights(list(map(self.devices.of_chief, weights)))
