"""Solves a student's head, by ridge regression on its teacher's logits.

That suits classes, tags and numbers alike, and is the limit of distillation at a high temperature
(Hinton et al., 2015).
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from components.core.artifacts.embeddings import Vectors

# It is fixed. The one that best imitates unseen logits is far stronger, and makes more mistakes.
_PENALTY = 30.0
# Beside a plain view. At full weight, they mislead where every image is framed alike.
_AUGMENTED_WEIGHT = 0.3


def solve(inputs: Vectors, logits: Vectors, is_plain: NDArray[np.bool_]) -> Vectors:
    """Takes a row for each view. Returns the kernel, with the bias as its last row."""
    roots = np.sqrt(np.where(is_plain, 1.0, _AUGMENTED_WEIGHT))[:, np.newaxis]
    weighted = np.hstack([inputs * roots, roots])
    products = weighted.T @ weighted + np.diag(np.append(np.full(inputs.shape[1], _PENALTY), 0))
    kernel = linalg.solve(products, weighted.T @ (logits * roots), assume_a="pos")
    return np.asarray(kernel, np.float32)
