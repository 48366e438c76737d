"""Starts a fine-tuning from the frozen model: the pretrained backbone, and its solved head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from components.core.artifacts.linear_heads import LinearHead
from components.core.features.heads import Head
from components.core.models.classifier import Classifier
from components.core.models.heads import label_spans
from components.trainer.decisions import images
from components.trainer.head_solving import SAMPLE, HeadSolver
from components.trainer.input.batches import ImageInput
from components.trainer.loop.devices import Devices


@dataclass
class SolvedStart:
    source: ImageInput
    built: Classifier
    heads: Sequence[Head]
    class_weights: Mapping[str, Sequence[float] | None]
    devices: Devices
    _softened: dict[str, LinearHead] = field(default_factory=dict)

    def solve(self) -> None:
        """Sets each output's dense layer, from one pass over a sample of train."""
        source = self.source
        groups = images.described(source, "train").group
        groups = groups.sample(min(len(groups), SAMPLE), random_state=0).sort_index()
        embed = images.through_the_model(source, self.built, "Solving the head")
        vectors = embed("train", groups.index.to_numpy()).astype(np.float32)
        solver = HeadSolver(
            source, self.heads, self.class_weights, lambda *_: vectors.copy(), groups
        )
        solved = solver.solved()
        # These layers predict in 0..1, and the next one scales that to the label's range.
        for name, (lowest, spread) in label_spans(source.settings, source.data, True).items():
            kernel, bias = solved[name]
            solved[name] = LinearHead(
                *(np.asarray(w / spread, np.float32) for w in (kernel, bias - lowest))
            )
        self._assign(solved)
        for head in self.heads:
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
                self.built.dense[name].set_weights(list(map(self.devices.of_chief, weights)))
