"""Fits a linear head to standardised embeddings with L-BFGS, and cross-validates its L2 penalty.

Each task's loss is convex: softmax or sigmoid cross-entropy, or squared error. One objective serves
all three, in float32, and solves all of an output's tags together, which scikit-learn's don't.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

from components.core.artifacts.embeddings import Vectors
from components.core.recipe.outputs import TaskName
from components.core.related.groups import folds

# From strong to weak, in half decades. A penalty is scikit-learn's 1 / C.
PENALTIES = [float(f"{10 ** (exponent / 2):.1g}") for exponent in range(8, -5, -1)]
_WITHOUT_FOLDS = 100.0  # For data with a single group, which can't be cross-validated.
_SMALL = 200_000_000  # Multiplications in one pass over the data.
_MOST_TO_COPY = 30_000_000  # Numbers of a problem whose folds are solved at the same time.
# Up to so many multiplications, OpenBLAS doesn't first copy the matrices, which with a few classes
# takes longer than the product.
_UNCOPIED = 1_000_000
_FEWEST_IN_A_BLOCK = 32
_THREADS = ThreadpoolController()
_MOST_ITERATIONS = 500
_CURVATURE = 0.1  # Of the loss by a logit, roughly. It affects only the speed.
_TREND = 9  # The variance of the grades' common step, where that of each one's own is 1.
_LOGITS_AT_ONCE = 1 << 24  # The loss holds about six arrays of this size.

Fold = TypeVar("Fold")
Result = TypeVar("Result")


class Scaling(NamedTuple):
    """The mean and deviation of each column, by which it is standardised."""

    mean: Vectors
    deviation: Vectors

    @classmethod
    def of(cls, values: Vectors) -> "Scaling":
        mean, deviation = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        # A column that hardly varies holds rounding errors, which must not be magnified.
        deviation = deviation.clip(0.05 * deviation.mean() or 1.0)
        return cls(mean.astype(np.float32), deviation.astype(np.float32))

    def applied(self, values: Vectors) -> Vectors:
        """Standardises the values in place, and returns them."""
        values -= self.mean
        values /= self.deviation
        return values


class Problem(NamedTuple):
    task: TaskName
    inputs: Vectors
    targets: Vectors  # Class shares, tags, or standardised numbers.
    weights: Vectors  # Of the examples.
    is_ordered: bool = False  # Whether the classes are grades, in their order.
    offset: Vectors | float = 0.0  # Added to the logits of an answer, and not to those of the loss.

    def rows(self, chosen: NDArray[Any] | slice) -> "Problem":
        return self._replace(
            inputs=self.inputs[chosen], targets=self.targets[chosen], weights=self.weights[chosen]
        )

    def logits(self, parameters: Vectors) -> Vectors:
        """Applies a kernel whose last row is the bias."""
        blocks, rest = self._in_blocks(self.inputs)
        products = np.vstack([*(blocks @ parameters[:-1]), rest @ parameters[:-1]])
        return np.asarray(products + parameters[-1] + self.offset)

    def gradient(self, errors: Vectors) -> Vectors:
        """Turns a gradient by the logits into one by the kernel and the bias."""
        (blocks, rest), (by_block, of_rest) = map(self._in_blocks, (self.inputs, errors))
        by_kernel = (by_block.transpose(0, 2, 1) @ blocks).sum(axis=0) + of_rest.T @ rest
        return np.vstack([by_kernel.T, errors.sum(axis=0)])

    @property
    def is_small(self) -> bool:
        """Whether threads that shared its products would mostly wait on each other."""
        return bool(self.inputs.size * self.targets.shape[1] < _SMALL)

    def _in_blocks(self, rows: Vectors) -> tuple[Vectors, Vectors]:
        """Returns a stack of equal blocks of the rows, and the rows that are left."""
        size = max(_UNCOPIED // (self.inputs.shape[1] * self.targets.shape[1]), 1)
        number = len(rows) // size if self.is_small and size >= _FEWEST_IN_A_BLOCK else 0
        return rows[: number * size].reshape(number, size, rows.shape[1]), rows[number * size :]

    def loss(self, parameters: Vectors) -> tuple[float, Vectors]:
        """Returns the summed loss, and its gradient by the logits."""
        logits = self.logits(parameters) - self.offset
        if self.task == "classification":
            logs = special.log_softmax(logits, axis=1)
            losses, outputs = -self.targets * logs, np.exp(logs)
        elif self.task == "multi_label":
            losses, outputs = np.logaddexp(0, logits) - self.targets * logits, special.expit(logits)
        else:
            losses, outputs = (logits - self.targets) ** 2 / 2, logits
        total = losses.sum(axis=1, dtype=np.float64) @ self.weights
        return float(total), (outputs - self.targets) * self.weights[:, np.newaxis]


def solve(
    problem: Problem, penalty: float, start: Vectors | None = None, tolerance: float = 1e-4
) -> Vectors:
    """Returns the kernel, with the bias as its last row."""
    size, shape = len(problem.inputs), (problem.inputs.shape[1] + 1, problem.targets.shape[1])
    # The bias has a slight penalty too, or that of a class with no example would fall for ever.
    penalties = np.append(np.full(shape[0] - 1, penalty), 1e-2)[:, np.newaxis]
    step = max(_LOGITS_AT_ONCE // shape[1], 1)
    parts = [problem.rows(slice(first, first + step)) for first in range(0, size, step)]
    # L-BFGS works on numbers whose curvatures are alike, in which it needs far fewer steps.
    squares = np.append(np.einsum("ij,ij->j", problem.inputs, problem.inputs), size)
    steps = np.sqrt(size / (squares[:, np.newaxis] + penalties / _CURVATURE))
    mixing = _ordered_prior(shape[1]) if problem.is_ordered else None

    def mixed(values: NDArray[Any], by: NDArray[Any] | None) -> NDArray[Any]:
        return values if by is None else np.vstack([values[:-1] @ by, values[-1]])

    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        free = flat.reshape(shape) * steps
        total, gradient = (penalties * free**2).sum() / 2, penalties * free
        for part in parts:
            loss, errors = part.loss(mixed(free, mixing).astype(np.float32))
            total += loss
            gradient += mixed(part.gradient(errors), mixing)
        return total / size, (gradient * steps).ravel() / size

    unmixing = None if mixing is None else np.linalg.inv(mixing)
    first = np.zeros(shape) if start is None else mixed(start, unmixing) / steps
    options = {"maxiter": _MOST_ITERATIONS, "gtol": tolerance}
    with _THREADS.limit(limits=1 if problem.is_small else None):
        result = optimize.minimize(
            objective, first.ravel(), jac=True, method="L-BFGS-B", options=options
        )
    return np.asarray(mixed(result.x.reshape(shape) * steps, mixing), np.float32)


def each_fold(
    problem: Problem, work: Callable[[Fold], Result], folds: Iterable[Fold]
) -> list[Result]:
    """Does the work for each fold. Those of a small problem get a core each."""
    if not problem.is_small or problem.inputs.size > _MOST_TO_COPY:
        return list(map(work, folds))
    with _THREADS.limit(limits=1), ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(work, folds))


def _ordered_prior(classes: int) -> NDArray[np.float64]:
    """Returns the square root of the covariance that the penalty expects of the grades' weights.

    Neighbouring grades differ by a small step, and most of it is the same step for all of them.
    So a feature that tells slight from none also helps to tell severe from slight.
    """
    grades = np.arange(classes)
    beyond = grades > grades[:-1, np.newaxis]
    beyond, trend = beyond - beyond.mean(axis=1, keepdims=True), grades - grades.mean()
    covariance = beyond.T @ beyond + _TREND * np.outer(trend, trend) / max(trend @ trend, 1e-9)
    values, vectors = np.linalg.eigh(covariance + 0.01 * np.eye(classes))
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)


def penalty_from_sample(problem: Problem, groups: NDArray[Any], size: int = 5000) -> float:
    """Cross-validates on a sample. The penalty is on the summed loss, so it suits more data too."""
    sample = np.random.default_rng(0).permutation(len(groups))[:size]
    return cross_validated(problem.rows(sample), groups[sample]).penalty


class Choice(NamedTuple):
    penalty: float
    loss: float  # Summed over the held-out examples.


def cross_validated(problem: Problem, groups: NDArray[Any], given: float | None = None) -> Choice:
    """Returns the penalty with the least loss on held-out folds, unless one is `given`.

    No group is in two folds.
    """
    pairs = [(problem.rows(train), problem.rows(test)) for train, test in folds(groups)]
    if problem.task == "classification":
        # No penalty helps an example whose class the other folds lack.
        known = [train.targets.argmax(axis=1) for train, _ in pairs]
        pairs = [
            (train, test.rows(np.isin(test.targets.argmax(axis=1), classes)))
            for (train, test), classes in zip(pairs, known, strict=True)
        ]
    if not any(len(test.inputs) for _, test in pairs):
        return Choice(given or _WITHOUT_FOLDS, 0.0)
    best, least = given or PENALTIES[0], np.inf
    solutions: list[Any] = [None] * len(pairs)

    def held_out_loss(penalty: float, fold: int) -> float:
        train, test = pairs[fold]
        solutions[fold] = solve(train, penalty, solutions[fold], tolerance=1e-3)
        return test.loss(solutions[fold])[0]

    for penalty in [given] if given else PENALTIES:
        total = sum(each_fold(problem, partial(held_out_loss, penalty), range(len(pairs))))
        # The loss falls and then rises, so the first penalty that doesn't help ends the search.
        if total >= least:
            break
        best, least = penalty, total
    return Choice(best, least)


def out_of_fold_logits(
    problem: Problem, penalty: float, groups: NDArray[Any], fewest: int = 1
) -> Vectors:
    """Predicts each example with a head that saw none of its group.

    It gives NaN where the other folds have under `fewest` examples of the class or tag.
    """
    logits = np.full(problem.targets.shape, np.nan, np.float32)
    given = problem.targets > 0.5
    if problem.task == "classification":
        given = problem.targets == problem.targets.max(axis=1, keepdims=True)
    pairs = folds(groups)
    solutions = each_fold(
        problem, lambda pair: solve(problem.rows(pair[0]), penalty, tolerance=1e-3), pairs
    )
    for (train, test), parameters in zip(pairs, solutions, strict=True):
        logits[test] = problem.rows(test).logits(parameters)
        is_rare = given[train].sum(axis=0) < fewest
        if problem.task == "classification":
            logits[test[given[test][:, is_rare].any(axis=1)]] = np.nan
        else:
            logits[np.ix_(test, is_rare)] = np.nan
    return logits
