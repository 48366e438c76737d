"""Solves each output's linear head on the embeddings of some training examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.features import tensors
from components.core.features.heads import Head
from components.core.models import solver
from components.core.models.solver import Scaling
from components.trainer.decisions.images import Embed
from components.trainer.input.batches import ImageInput

# The most examples from which the standardisation and the penalty are found.
SAMPLE = 10_000


@dataclass
class HeadSolver:
    source: ImageInput  # The labels come from Transform's examples.
    heads: Sequence[Head]
    class_weights: Mapping[str, Sequence[float] | None]  # By output.
    embed: Embed
    groups: pd.Series  # Of the training examples to use. Its index has their numbers, in order.

    def labels(self, split: str) -> NDArray[Any]:
        return np.array(list(self.source.data.read_labels(self.source.folder, split)), object)

    @cached_property
    def train_labels(self) -> NDArray[Any]:
        return self.labels("train")

    @cached_property
    def sample(self) -> pd.Series:
        """The part of `groups` that is cross-validated."""
        chosen = np.random.default_rng(0).permutation(len(self.groups))[:SAMPLE]
        return self.groups.iloc[np.sort(chosen)]

    @cached_property
    def input_scaling(self) -> Scaling:
        return Scaling.of(self.embed("train", self.sample.index.to_numpy()))

    @cached_property
    def target_scalings(self) -> dict[str, Scaling]:
        numbers = (head for head in self.heads if head.task == "regression")
        return {head.name: Scaling.of(self._targets(head, self.sample)) for head in numbers}

    def _targets(self, head: Head, examples: pd.Series) -> Vectors:
        smoothing = self.source.settings.train.label_smoothing
        with tf.device("CPU"):
            labels = tf.constant(self.train_labels[examples.index])
            return np.array(tensors.targets(labels, [head], smoothing)[head.key])

    def problems(self, examples: pd.Series) -> Iterator[tuple[Head, solver.Problem]]:
        inputs = self.input_scaling.applied(self.embed("train", examples.index.to_numpy()))
        for head in self.heads:
            targets, weights = self._targets(head, examples), np.ones(len(examples), np.float32)
            if head.name in self.target_scalings:
                self.target_scalings[head.name].applied(targets)
            if (by_class := self.class_weights[head.name]) is not None:
                weights = targets @ np.array(by_class, np.float32)
            yield head, solver.Problem(head.task, inputs, targets, weights * bool(head.weight))

    @cached_property
    def penalties(self) -> dict[str, float]:
        """Each output's L2 penalty."""
        if given := self.source.settings.model.regularization:
            return {head.name: given for head in self.heads}
        return {
            head.name: solver.cross_validated_penalty(problem, self.sample.tolist())
            for head, problem in self.problems(self.sample)
        }

    def solved(self) -> dict[str, LinearHead]:
        penalties, heads = self.penalties, {}
        for head, problem in self.problems(self.groups):
            parameters = solver.solve(problem, penalties[head.name])
            heads[head.name] = self.unscaled(head, parameters[:-1], parameters[-1])
        return heads

    def out_of_fold_logits(self) -> dict[str, Vectors]:
        """Returns those of the sample, each from a head that saw none of the example's group."""
        groups, logits = self.sample.to_numpy(), {}
        for head, problem in self.problems(self.sample):
            shift, spread = self.target_scalings.get(head.name, (0.0, 1.0))
            scaled = solver.out_of_fold_logits(problem, self.penalties[head.name], groups)
            logits[head.name] = scaled * spread + shift
        return logits

    def unscaled(self, head: Head, kernel: Vectors, bias: Vectors) -> LinearHead:
        """Folds the standardisation into a head, so that it is one ordinary dense layer."""
        mean, deviation = self.input_scaling
        scaled = kernel.astype(float) / deviation[:, np.newaxis]
        shift, spread = self.target_scalings.get(head.name, (0.0, 1.0))
        weights = scaled * spread, (bias - mean @ scaled) * spread + shift
        return LinearHead(*(np.asarray(part, np.float32) for part in weights))
