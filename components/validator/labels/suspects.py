"""Finds the labels that are likely wrong, from out-of-fold predictions.

Each given label is taken to be right or, at some rate, wrong at random. That rate, and a
temperature for the predictions, are fitted by maximum likelihood. Bayes' rule then gives each
label's chance of being wrong, so a hard data set with right labels gets few suspects.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

from components.core.artifacts.embeddings import Vectors
from components.core.models import solver
from components.core.recipe.outputs import TaskName

_SAMPLE = 5000  # The rate is fitted on at least so many examples, where there are that many.
_LEAST_RATE, _MOST_RATE = 0.002, 0.4
# People mistake a class for one of a few others, however many there are.
_MOST_MISTAKES = 9
# A class can't be judged by fewer examples than this in the other folds.
_FEWEST_EXAMPLES = 3
_SURE = 0.85
_FEWEST_FOR_A_PAIR = 10
_CONFUSED_BELOW = 0.7


class Judgement(NamedTuple):
    wrong: NDArray[np.float64]  # For each example, the chance that its label is wrong.
    suggested: NDArray[np.bool_]  # For each example and class or tag.


def out_of_fold_logits(
    task: TaskName, inputs: Vectors, targets: Vectors, groups: NDArray[Any]
) -> Vectors:
    """Predicts each example with a head that saw none of its group. NaN where none can."""
    problem = solver.Problem(task, inputs, targets, np.ones(len(inputs), np.float32))
    penalty = solver.penalty_from_sample(problem, groups)
    logits = solver.out_of_fold_logits(problem, penalty, groups, _FEWEST_EXAMPLES)
    # Once more without the suspects, from which the heads would learn the very mistakes.
    if (trusted := judge(task, logits, targets).wrong <= 0.5).all():
        return logits
    cleaner = problem._replace(weights=trusted.astype(np.float32))
    return solver.out_of_fold_logits(cleaner, penalty, groups, _FEWEST_EXAMPLES)


def judge(task: TaskName, logits: Vectors, targets: Vectors) -> Judgement:
    given = targets > 0.5
    if task == "classification":
        wrong = _chance_of_wrong(logits, given.argmax(axis=1))
        others = np.where(given, -np.inf, np.nan_to_num(logits))
        return Judgement(wrong, others.argmax(axis=1)[:, np.newaxis] == np.arange(given.shape[1]))
    # Each tag is a choice between two classes.
    pairs = np.stack([np.zeros(logits.size, np.float32), logits.ravel()], axis=1)
    by_tag = _chance_of_wrong(pairs, given.ravel().astype(int)).reshape(given.shape)
    return Judgement(by_tag.max(axis=1), given ^ (by_tag > 0.5))


def _chance_of_wrong(logits: Vectors, labels: NDArray[Any]) -> NDArray[np.float64]:
    known, chance = np.flatnonzero(~np.isnan(logits).any(axis=1)), np.zeros(len(labels))
    mistakes = min(logits.shape[1] - 1, _MOST_MISTAKES)
    if not len(known) or not mistakes:
        return chance

    def likelihoods(parameters: Any, rows: NDArray[Any]) -> tuple[Any, Any]:
        """Returns those of the given label being right, and being a mistake."""
        rate, scale = np.exp(parameters)
        own = special.softmax(scale * logits[rows].astype(float), axis=1)[
            np.arange(len(rows)), labels[rows]
        ]
        return (1 - rate) * own, rate / mistakes * (1 - own)

    sample = np.random.default_rng(0).permutation(known)[
        : max(_SAMPLE, 2_000_000 // logits.shape[1])
    ]
    bounds = np.log([(_LEAST_RATE, _MOST_RATE), (0.2, 5)])
    fitted = optimize.minimize(
        lambda p: -np.log(sum(likelihoods(p, sample))).mean(), np.log([0.05, 1]), bounds=bounds
    )
    right, mistaken = likelihoods(fitted.x, known)
    # A head learns a mistake that is always the same, such as one class for its neighbour, and the
    # rate then comes out too low. So a sure prediction of another class is doubted as well.
    others = special.softmax(logits[known].astype(float), axis=1)
    others[np.arange(len(known)), labels[known]] = 0
    odds = special.logit(others.max(axis=1)) - special.logit(_SURE)
    chance[known] = np.maximum(mistaken / (right + mistaken), special.expit(odds))
    return chance


def confused_pairs(logits: Vectors, labels: NDArray[Any]) -> Iterator[tuple[int, int, float]]:
    """Yields the pairs of classes that can't be told apart, with their balanced accuracy."""
    known = ~np.isnan(logits).any(axis=1)
    logits, labels, classes = logits[known], labels[known], logits.shape[1]
    counts = np.zeros((classes, classes))
    np.add.at(counts, (labels, logits.argmax(axis=1)), 1)
    # Only pairs that are often taken for each other, so that 1,000 classes cost little.
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    for pair in zip(*np.nonzero(np.triu(shares + shares.T, 1) > 0.2), strict=True):
        first, second = (logits[labels == own][:, pair] @ [1, -1] for own in pair)
        if min(len(first), len(second)) >= _FEWEST_FOR_A_PAIR:
            # The best threshold between the two, so that unequal sizes don't count as confusion.
            accuracy = (
                1 + stats.ks_2samp(first, second, alternative="less", method="asymp").statistic
            ) / 2
            if accuracy < _CONFUSED_BELOW:
                yield int(pair[0]), int(pair[1]), float(accuracy)
