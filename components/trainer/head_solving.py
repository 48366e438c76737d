"""Solves each output's linear head on the embeddings of some training examples.

Cross-validation chooses the L2 penalty, and between all the depths and the backbone's own embedding
alone. A group, an image's boxes and its copies stay in one fold.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.embeddings import FeatureGroup, Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.features.heads import Head, target_array
from components.core.models import projection, solver
from components.core.models.projection import Projection
from components.core.models.solver import Scaling
from components.core.recipe.schema import Training
from components.core.stage.memory import free_memory
from components.core.storage import files

# The most examples from which the penalty is found.
SAMPLE = 10_000
_ROWS_AT_ONCE = 4096
# Of the correction for skewed classes. Its last part would cost many mistakes on the common class.
_AUTO_SHARE = 0.75
_FEWEST_TO_WEIGH = 20  # Examples.


class _Trial(NamedTuple):
    loss: float
    projection: Projection
    choices: dict[str, solver.Choice]  # By output.
    problems: list[tuple[Head, solver.Problem]]  # Those of the sample.


@dataclass
class HeadSolver:
    settings: Training
    heads: Sequence[Head]
    class_weights: Mapping[str, Sequence[float] | None]  # By output.
    rows: pd.DataFrame  # Each example's `group` and `labels`. The index has its number in train.
    embed: Callable[[NDArray[Any]], Vectors]  # From such numbers, in order, to a new array.
    workspace: str
    groups: Sequence[FeatureGroup]  # What an embedding consists of.

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The rows that are cross-validated."""
        chosen = np.random.default_rng(0).permutation(len(self.rows))[:SAMPLE]
        return self.rows.iloc[np.sort(chosen)]

    @property
    def penalties(self) -> dict[str, float]:
        """Each output's L2 penalty."""
        return {name: choice.penalty for name, choice in self._best.choices.items()}

    def projections(self) -> list[Projection]:
        """The backbone's own embedding alone and, where there are more groups, all of them."""
        numbers = projection.sample_of(self.sample.group.to_numpy())
        rows = self.sample.iloc[np.sort(numbers)]
        in_turn = np.argsort(np.argsort(numbers))
        vectors = self._embedded(rows)[in_turn]
        plain = Projection.plain(vectors, self.groups)
        learnt = [head for head in self.heads if head.weight]
        if all(group.is_own for group in self.groups) or len(rows) < _FEWEST_TO_WEIGH:
            return [plain]
        targets = np.hstack([self._weighing_targets(head, rows) for head in learnt])
        return [plain, plain.weighed(vectors, self.groups, targets[in_turn])]

    def _weighing_targets(self, head: Head, rows: pd.DataFrame) -> Vectors:
        targets = self._targets(head, rows)
        targets = targets.cumsum(axis=1)[:, :-1] if head.is_ordered else targets
        return targets / np.float32(np.sqrt(targets.var(axis=0).sum()) or 1.0)

    @cached_property
    def _best(self) -> _Trial:
        """The projection with the least cross-validated loss."""
        trials, related = [], self.sample.group.to_numpy()
        given = self.settings.model.regularization
        for own in self.projections():
            problems = list(self._problems(self.sample, own))
            choices = {h.name: solver.cross_validated(p, related, given) for h, p in problems}
            loss = sum(head.weight * choices[head.name].loss for head in self.heads)
            trials.append(_Trial(loss, own, choices, problems))
        return min(trials, key=lambda trial: trial.loss)

    def solved(self) -> dict[str, LinearHead]:
        penalties = self.penalties
        return {
            head.name: self._unscaled(head, solver.solve(problem, penalties[head.name]))
            for head, problem in self.problems(self.rows)
        }

    def solved_on(self, places: NDArray[Any]) -> dict[str, LinearHead]:
        """Returns the heads that these rows of the sample give."""
        return {
            head.name: self._unscaled(
                head, solver.solve(problem.rows(places), self.penalties[head.name], tolerance=1e-3)
            )
            for head, problem in self.problems(self.sample)
        }

    def out_of_fold_logits(self) -> dict[str, Vectors]:
        """Returns those of the sample, each from a head that saw none of the example's group."""
        groups, logits = self.sample.group.to_numpy(), {}
        for head, problem in self.problems(self.sample):
            shift, spread = self._target_scalings.get(head.name, (0.0, 1.0))
            scaled = solver.out_of_fold_logits(problem, self.penalties[head.name], groups)
            logits[head.name] = scaled * spread + shift
        return logits

    def problems(self, rows: pd.DataFrame) -> Iterable[tuple[Head, solver.Problem]]:
        """Returns each output's problem on these rows, with its numbers standardised."""
        if rows.index.equals(self.sample.index):
            return self._best.problems
        return self._problems(rows, self._best.projection)

    def _problems(
        self, rows: pd.DataFrame, chosen: Projection
    ) -> Iterator[tuple[Head, solver.Problem]]:
        inputs = self._matrix(rows, chosen.width, lambda part: chosen.applied(self._embedded(part)))
        for head in self.heads:
            targets = self._matrix(rows, head.width, partial(self._targets, head))
            if head.name in self._target_scalings:
                self._target_scalings[head.name].applied(targets)
            weights = np.full(len(rows), bool(head.weight), np.float32)
            given = head.task, inputs, targets, weights, head.is_ordered, self._offset(head)
            yield head, solver.Problem(*given)

    def _offset(self, head: Head) -> Vectors | float:
        """Returns what the classes' weights add to the logits (Menon et al., 2021).

        In the loss, a rare class's few examples would decide the penalty, and mostly by luck.
        """
        if (weights := self.class_weights[head.name]) is None:
            return 0.0
        share = _AUTO_SHARE if self.settings.train.class_weights == "auto" else 1.0
        return np.asarray(share * np.log(np.clip(weights, 1e-9, None)), np.float32)

    @cached_property
    def _target_scalings(self) -> dict[str, Scaling]:
        numbers = (head for head in self.heads if head.task == "regression")
        return {head.name: Scaling.of(self._targets(head, self.sample)) for head in numbers}

    def _embedded(self, rows: pd.DataFrame) -> Vectors:
        return self.embed(rows.index.to_numpy())

    def _targets(self, head: Head, rows: pd.DataFrame) -> Vectors:
        return target_array(rows.labels.tolist(), head, self.settings.train.label_smoothing)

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
        """Folds the projection into a head, so that it is one ordinary dense layer."""
        kernel, bias = self._best.projection.folded(
            parameters[:-1], parameters[-1] + self._offset(head)
        )
        shift, spread = self._target_scalings.get(head.name, (0.0, 1.0))
        weights = kernel * spread, bias * spread + shift
        return LinearHead(*(np.asarray(part, np.float32) for part in weights))
