"""Tells whether more labels would help, by fitting the head to parts of the training examples.

It fits an eighth, a quarter, a half and all of them, and scores each by cross-validation. More
would help if the last doubling gained beyond chance.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.summary import LearningCurve
from components.core.features.balance import is_skewed
from components.core.features.heads import Head
from components.core.inference import statistics
from components.core.models import solver
from components.core.related.groups import folds
from components.trainer.head_solving import SAMPLE, HeadSolver

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_FEWEST_GROUPS = 40
_SIGNIFICANCE = 0.05


def by_output(fitted: HeadSolver) -> dict[str, LearningCurve]:
    """Returns a curve for each output of classes, unless the examples are too few or too many."""
    groups = fitted.rows.group
    if groups.nunique() < _FEWEST_GROUPS or len(groups) > SAMPLE:
        return {}
    return {
        head.name: curve(head, problem, fitted.penalties[head.name], groups.to_numpy())
        for head, problem in fitted.problems(fitted.rows)
        if head.task == "classification" and head.weight
    }


def curve(
    head: Head, problem: solver.Problem, penalty: float, groups: NDArray[Any]
) -> LearningCurve:
    labels = problem.targets.argmax(axis=1)
    sizes, right = zip(*_cross_validated(problem, penalty, groups), strict=True)
    counts = np.bincount(labels)
    skewed = is_skewed(counts[counts > 0].tolist())
    weights = 1 / counts[labels] if skewed else np.ones(len(labels))

    def rises(rows: Any) -> bool:
        losses = statistics.by_group(((right[-2] - right[-1]) * weights)[rows], groups[rows])
        return statistics.chance_of_such_a_loss(losses) < _SIGNIFICANCE

    members = {head.classes[number]: labels == number for number in np.flatnonzero(counts)}
    return LearningCurve(
        metric="balanced accuracy" if skewed else "accuracy",
        examples=list(sizes),
        scores=[float(np.average(hits, weights=weights)) for hits in right],
        is_rising=rises(slice(None)),
        rising_classes={
            name: (right[-2][rows].mean(), right[-1][rows].mean())
            for name, rows in members.items()
            if rises(rows)
        },
    )


def _cross_validated(
    problem: solver.Problem, penalty: float, groups: NDArray[Any]
) -> list[tuple[int, NDArray[np.float64]]]:
    """Returns for each share a fold's number of examples, and which examples are then right."""
    codes, labels = pd.factorize(groups)[0], problem.targets.argmax(axis=1)
    places = np.random.default_rng(0).permutation(codes.max() + 1)[codes] / (codes.max() + 1)
    right = np.zeros((len(_SHARES), len(groups)))

    def fill(fold: tuple[NDArray[Any], NDArray[Any]]) -> list[int]:
        """Scores one fold at each share, and returns the numbers that it trained on."""
        (train, test), parameters, sizes = fold, None, []
        for step, share in enumerate(_SHARES):
            part = train[places[train] <= np.quantile(places[train], share)]
            parameters = solver.solve(problem.rows(part), penalty, parameters, tolerance=1e-3)
            logits = problem.rows(test).logits(parameters)
            right[step, test] = logits.argmax(axis=1) == labels[test]
            sizes.append(len(part))
        return sizes

    sizes = np.mean(solver.each_fold(problem, fill, folds(groups)), axis=0)
    return [(round(size), hits) for size, hits in zip(sizes, right, strict=True)]
