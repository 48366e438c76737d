"""Solves a student's head, by ridge regression on its teacher's logits.

That suits classes, tags and numbers alike, and is the limit of distillation at a high temperature
(Hinton et al., 2015).
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from components.core.artifacts.embeddings import Vectors

# The first of each stands where there are no folds.
_PENALTIES = (100.0, 20.0, 500.0, 2500.0)
# Of an augmented view. They help with photos, and can mislead where every image is framed alike.
_WEIGHTS = (0.3, 1.0, 0.05)


class Fold(NamedTuple):
    """A rehearsal of the whole teaching, without some of the labelled examples."""

    unseen: NDArray[Any]  # Their rows.
    is_kept: NDArray[np.bool_]  # For each row, whether it shows nothing of them.
    logits: Vectors  # For each row, from a teacher that had none of their labels.


class Solution(NamedTuple):
    kernel: Vectors
    bias: Vectors
    penalty: float
    out_of_fold: Vectors  # The logits of each fold's unseen rows. Those of any other are NaN.


def solve(inputs: Vectors, logits: Vectors, plain: int, folds: Sequence[Fold]) -> Solution:
    """Takes a row for each view, of which the first `plain` aren't augmented.

    The penalty and the augmented views' weight are those that best imitate on unseen examples.
    """
    inputs = np.hstack([inputs, np.ones((len(inputs), 1), np.float32)])
    is_plain, spread = np.arange(len(inputs)) < plain, logits.std(axis=0).clip(1e-9)
    choices = list(product(_WEIGHTS, _PENALTIES))
    errors, kernels = np.zeros(len(choices)), []
    for unseen, is_kept, theirs in folds:
        kernels.append(_ridges(inputs[is_kept], theirs[is_kept], is_plain[is_kept], choices))
        misses = ((inputs[unseen] @ kernel - theirs[unseen]) / spread for kernel in kernels[-1])
        errors += [np.square(own).sum() for own in misses]
    best, out_of_fold = int(errors.argmin()), np.full_like(logits, np.nan)
    for fold, own in zip(folds, kernels, strict=True):
        out_of_fold[fold.unseen] = inputs[fold.unseen] @ own[best]
    [kernel] = _ridges(inputs, logits, is_plain, [choices[best]])
    return Solution(kernel[:-1], kernel[-1], choices[best][1], out_of_fold)


def _ridges(
    inputs: Vectors,
    targets: Vectors,
    is_plain: NDArray[np.bool_],
    choices: Sequence[tuple[float, float]],
) -> list[Vectors]:
    """Returns a kernel for each weight and penalty. The last input is 1, and has no penalty."""

    def sums(rows: NDArray[np.bool_]) -> NDArray[np.float64]:
        own = inputs[rows].astype(float)
        return np.hstack([own.T @ own, own.T @ targets[rows]])

    plain, augmented, width = sums(is_plain), sums(~is_plain), inputs.shape[1]
    kernels, diagonal = [], np.arange(width - 1)
    for weight, penalty in choices:
        products, wanted = np.hsplit(plain + weight * augmented, [width])
        products[diagonal, diagonal] += penalty
        kernels.append(linalg.cho_solve(linalg.cho_factor(products), wanted).astype(np.float32))
    return kernels
