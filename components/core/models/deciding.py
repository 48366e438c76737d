"""The rule that turns probabilities into a decision, for NumPy, TensorFlow and Keras alike.

`ops` is `numpy` or `keras.ops`. Fitting, scoring and each exported format run this same code.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from components.core.artifacts.decisions import Passing, Rule
from components.core.artifacts.embeddings import Vectors
from components.core.features.heads import Head

# In place of a class's number.
UNSURE, UNKNOWN = -1, -2
FAMILIARITY = "familiarity"  # An image's mean cosine to its nearest training examples.
DEFECT_SCORE, PASSED = "defect_score", "passed"
NEIGHBOURS = 5
_MOST_REFERENCES = 2048
_MOST_NUMBERS = 2 << 20  # 8 MB of the model.


class Thresholds(NamedTuple):
    """A `Rule` as arrays, tensors or variables."""

    temperature: Any
    claim: Any
    least_probability: Any
    least_familiarity: Any

    @classmethod
    def of(cls, rule: Rule) -> "Thresholds":
        return cls(*(np.array(getattr(rule, name), np.float32) for name in cls._fields))


class References(NamedTuple):
    """What a model compares an image with, as columns."""

    images: Vectors | None = None  # Training examples' embeddings, for `unknown`.
    patches: Sequence[Vectors] = ()  # For each depth, the memory of good patches.


def decide(ops: Any, task: str, outputs: Any, familiarity: Any, rule: Thresholds) -> dict[str, Any]:
    """Returns `decision_index` for classes; else `unknown`, and for tags also `tags`.

    `familiarity` is None for a model that calls nothing unknown.
    """
    if familiarity is None:
        familiarity = ops.zeros_like(outputs[:, 0])
    if task != "classification":
        unknown = ops.less(familiarity, rule.least_familiarity[0])
        if task == "regression":
            return {"unknown": unknown}
        present = ops.greater_equal(outputs, rule.least_probability)
        is_known = ops.expand_dims(ops.logical_not(unknown), 1)
        return {"unknown": unknown, "tags": ops.logical_and(present, is_known)}
    claims = ops.divide(outputs, rule.claim)
    is_claimed = ops.greater_equal(ops.max(claims, axis=1), 1.0)
    chosen = ops.where(is_claimed, ops.argmax(claims, axis=1), ops.argmax(outputs, axis=1))
    is_likely = ops.greater_equal(
        ops.max(outputs, axis=1), ops.take(rule.least_probability, chosen)
    )
    index = ops.where(ops.logical_or(is_claimed, is_likely), chosen, UNSURE)
    is_strange = ops.less(familiarity, ops.take(rule.least_familiarity, chosen))
    return {"decision_index": ops.where(is_strange, UNKNOWN, index)}


def defect_score(
    ops: Any,
    head: Head,
    passing: Passing,
    probabilities: Any,
    strangeness: Sequence[Any] = (),
    weights: Any = None,
) -> Any:
    """Returns each example's chance of being a defect, or else the sum that `PatchScore` weighs.

    `strangeness` is by depth. `weights` stands in for those of `passing`, as a variable may.
    """
    if passing.patches is None:
        return _chance(ops, [name not in passing.good for name in head.classes], probabilities)
    odds = log_odds(ops, head, passing, probabilities)
    terms = ops.stack([*strangeness, odds, ops.ones_like(odds)], axis=1)
    weights = np.array(passing.patches.weights, np.float32) if weights is None else weights
    return ops.sum(ops.multiply(terms, weights), axis=1)


def log_odds(ops: Any, head: Head, passing: Passing, probabilities: Any) -> Any:
    """Returns the classifier's log odds that each example is a defect."""
    is_good = np.isin(head.classes, passing.good)
    bad, good = (_chance(ops, side, probabilities) for side in (~is_good, is_good))
    return ops.log(ops.maximum(bad, 1e-30)) - ops.log(ops.maximum(good, 1e-30))


def _chance(ops: Any, classes: ArrayLike, probabilities: Any) -> Any:
    """Sums the flagged classes, since 1 less the others would round small chances to 0."""
    return ops.sum(ops.multiply(probabilities, np.array(classes, np.float32)), axis=1)


def passes(ops: Any, score: Any, decision_index: Any, threshold: Any) -> Any:
    """Says of each example whether it passes, whatever gave its score. An unknown one doesn't."""
    return ops.logical_and(ops.less_equal(score, threshold), ops.greater(decision_index, UNKNOWN))


def unless_failed(ops: Any, head: Head, passing: Passing, index: Any, passed: Any) -> Any:
    """Takes classes' numbers, and puts UNSURE in place of a good class for a part that fails.

    Such a part may have a defect that the model has no class for.
    """
    for good in map(head.classes.index, passing.good):
        index = ops.where(ops.logical_or(passed, ops.not_equal(index, good)), index, UNSURE)
    return index


def references_of(vectors: Vectors) -> Vectors:
    """Returns the first of a gallery's vectors as columns. Zeros fill it to a fixed size."""
    number = max(min(_MOST_REFERENCES, _MOST_NUMBERS // vectors.shape[1]), NEIGHBOURS)
    kept = vectors[:number]
    return np.ascontiguousarray(np.pad(kept, [(0, number - len(kept)), (0, 0)]).T, np.float32)


def familiarity_of(similarities: Vectors) -> Vectors:
    """Takes each image's cosines to the references."""
    return np.asarray(np.partition(similarities, -NEIGHBOURS)[:, -NEIGHBOURS:].mean(axis=1))
