"""Solves each output's linear head on the embeddings of some training examples."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.features import tensors
from components.core.features.heads import Head
from components.core.models import solver
from components.core.models.solver import Scaling
from components.core.recipe.schema import Training
from components.core.stage.memory import free_memory
from components.core.storage import files

# The most examples from which the standardisation and the penalty are found.
SAMPLE = 10_000
_ROWS_AT_ONCE = 65_536


@dataclass
class HeadSolver:
    settings: Training
    heads: Sequence[Head]
    class_weights: Mapping[str, Sequence[float] | None]  # By output.
    rows: pd.DataFrame  # Each example's `group` and `labels`. The index has its number in train.
    embed: Callable[[NDArray[Any]], Vectors]  # From such numbers, in order, to a new array.
    workspace: str

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The rows that are cross-validated."""
        chosen = np.random.default_rng(0).permutation(len(self.rows))[:SAMPLE]
        return self.rows.iloc[np.sort(chosen)]

    @cached_property
    def penalties(self) -> dict[str, float]:
        """Each output's L2 penalty."""
        if given := self.settings.model.regularization:
            return {head.name: given for head in self.heads}
        return {
            head.name: solver.cross_validated_penalty(problem, self.sample.group.to_numpy())
            for head, problem in self.problems(self.sample)
        }

    def solved(self) -> dict[str, LinearHead]:
        penalties = self.penalties
        return {
            head.name: self._unscaled(head, solver.solve(problem, penalties[head.name]))
            for head, problem in self.problems(self.rows)
        }

    def out_of_fold_logits(self) -> dict[str, Vectors]:
        """Returns those of the sample, each from a head that saw none of the example's group."""
        groups, logits = self.sample.group.to_numpy(), {}
        for head, problem in self.problems(self.sample):
            shift, spread = self._target_scalings.get(head.name, (0.0, 1.0))
            scaled = solver.out_of_fold_logits(problem, self.penalties[head.name], groups)
            logits[head.name] = scaled * spread + shift
        return logits

    def problems(self, rows: pd.DataFrame) -> Iterator[tuple[Head, solver.Problem]]:
        """Yields each output's problem on these rows, with its numbers standardised."""
        width = len(self._input_scaling.mean)
        inputs = self._input_scaling.applied(self._matrix(rows, width, self._inputs))
        for head in self.heads:
            targets = self._matrix(rows, head.width, partial(self._targets, head))
            if head.name in self._target_scalings:
                self._target_scalings[head.name].applied(targets)
            weights = np.ones(len(rows), np.float32)
            if (by_class := self.class_weights[head.name]) is not None:
                weights = targets @ np.array(by_class, np.float32)
            yield head, solver.Problem(head.task, inputs, targets, weights * bool(head.weight))

    @cached_property
    def _input_scaling(self) -> Scaling:
        return Scaling.of(self._inputs(self.sample))

    @cached_property
    def _target_scalings(self) -> dict[str, Scaling]:
        numbers = (head for head in self.heads if head.task == "regression")
        return {head.name: Scaling.of(self._targets(head, self.sample)) for head in numbers}

    def _inputs(self, rows: pd.DataFrame) -> Vectors:
        return self.embed(rows.index.to_numpy())

    def _targets(self, head: Head, rows: pd.DataFrame) -> Vectors:
        return tensors.target_array(rows.labels.tolist(), head, self.settings.train.label_smoothing)

    def _matrix(
        self, rows: pd.DataFrame, width: int, read: Callable[[pd.DataFrame], Vectors]
    ) -> Vectors:
        """Reads the rows' values into memory or, where they don't fit, into a nameless file."""
        shape = len(rows), width
        if 4 * math.prod(shape) < free_memory() / 3:
            matrix: Vectors = np.empty(shape, np.float32)
        else:
            folder = None if files.is_url(self.workspace) else self.workspace
            with tempfile.TemporaryFile(dir=folder) as file:
                matrix = np.memmap(file, np.float32, "w+", shape=shape)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            matrix[part] = read(rows.iloc[part])
        return matrix

    def _unscaled(self, head: Head, parameters: Vectors) -> LinearHead:
        """Folds the standardisation into a head, so that it is one ordinary dense layer."""
        mean, deviation = self._input_scaling
        kernel, bias = parameters[:-1].astype(float) / deviation[:, np.newaxis], parameters[-1]
        shift, spread = self._target_scalings.get(head.name, (0.0, 1.0))
        weights = kernel * spread, (bias - mean @ kernel) * spread + shift
        return LinearHead(*(np.asarray(part, np.float32) for part in weights))
