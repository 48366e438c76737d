"""Turns a wide embedding into the few, well-weighed inputs that a head is solved on.

Each group of features is weighed by how well it explains the labels. The backbone's own numbers all
stay, and the others are cut down to their principal components. All of that is linear, so the
exported head is still one dense layer.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg
from threadpoolctl import threadpool_limits

from components.core.artifacts.embeddings import FeatureGroup, Vectors, own_width
from components.core.models.solver import Scaling

SAMPLE = 2500  # The most examples from which a projection is found.
_WEIGHING_SAMPLE = 1000  # Each round inverts a matrix of this size.
_ROUNDS = 10
_COMPONENTS = 768


class Projection(NamedTuple):
    scaling: Scaling
    own_scale: Vectors  # A factor for each of the backbone's own numbers.
    basis: Vectors  # From the other numbers to their components.

    @classmethod
    def plain(cls, vectors: Vectors, groups: Sequence[FeatureGroup]) -> "Projection":
        """Returns the projection that keeps only the backbone's own embedding, standardised."""
        scalings = map(Scaling.of, _split(vectors, groups))
        scaling = Scaling(*map(np.concatenate, zip(*scalings, strict=True)))
        own = own_width(groups)
        return cls(scaling, np.ones(own, np.float32), np.zeros((vectors.shape[1] - own, 0), "f"))

    def weighed(
        self, vectors: Vectors, groups: Sequence[FeatureGroup], targets: Vectors
    ) -> "Projection":
        """Returns the projection of all groups. The first rows weigh them, by their `targets`."""
        from sklearn.utils.extmath import randomized_svd

        values, own = self.scaling.applied(vectors.copy()), len(self.own_scale)
        first = slice(_WEIGHING_SAMPLE)
        shares = group_shares(_split(values[first], groups), targets[first])
        widths = [group.width for group in groups]
        # The total variance stays that of the plain embedding, so that the same penalties suit.
        scale = np.repeat(np.sqrt(shares * own / widths), widths).astype(np.float32)
        others = values[:, own:] * scale[own:]
        number = min(_COMPONENTS, *others.shape)
        components = randomized_svd(others, number, n_iter=1, random_state=0)[2]
        return self._replace(own_scale=scale[:own], basis=(components * scale[own:]).T)

    @property
    def width(self) -> int:
        return len(self.own_scale) + len(self.basis.T)

    def applied(self, vectors: Vectors) -> Vectors:
        """Returns the head's inputs. It overwrites the embeddings."""
        own, others = np.hsplit(self.scaling.applied(vectors), [len(self.own_scale)])
        return np.hstack([own * self.own_scale, others @ self.basis])

    def folded(self, kernel: Vectors, bias: Vectors) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns the kernel and the bias that give the same logits from a raw embedding."""
        own, others = np.vsplit(kernel.astype(float), [len(self.own_scale)])
        wide = np.vstack([own * self.own_scale[:, np.newaxis], self.basis @ others])
        wide /= self.scaling.deviation[:, np.newaxis]
        return wide, bias - self.scaling.mean @ wide


def sample_of(related: NDArray[Any]) -> NDArray[np.int64]:
    """Returns some rows, from as many sets of related examples as there are.

    Copies of one picture would favour the features that merely tell pictures apart.
    """
    shuffled = pd.Series(related).sample(frac=1, random_state=0)
    in_turn = shuffled.groupby(shuffled).cumcount().sort_values(kind="stable")
    return np.asarray(in_turn.index[:SAMPLE])


def group_shares(parts: Sequence[Vectors], targets: Vectors) -> NDArray[np.float64]:
    """Returns each group's share of the variance of a ridge regression on the targets.

    They maximise its marginal likelihood, by MacKay's updates. That is the score of every possible
    cross-validation together (Fong and Holmes, 2020), so a group that only adds noise gets little.
    """
    targets, identity = targets - targets.mean(axis=0), np.eye(len(targets), dtype=np.float32)
    kernels = np.stack([*(part @ part.T / part.shape[1] for part in parts), identity])
    flat, spread = kernels.reshape(len(kernels), -1), float(targets.var(axis=0).mean()) or 1.0
    targets = targets / np.float32(np.sqrt(spread))
    # The last is that of the labels' noise.
    variances = np.append(np.full(len(parts), 1 / len(parts)), 0.3).astype(np.float32)
    # NumPy and SciPy each have a BLAS, whose idle threads would spin on the other's cores.
    with threadpool_limits(1):
        for _ in range(_ROUNDS):
            # The 1 stands for the bias. The identity keeps float32 from failing on a perfect fit.
            covariance = np.tensordot(variances, kernels, 1) + 1 + 0.01 * identity
            inverse = linalg.inv(covariance, assume_a="pos")
            solved = inverse @ targets
            explained, expected = flat @ (solved @ solved.T).ravel(), flat @ inverse.ravel()
            variances *= explained.clip(1e-6) / (targets.shape[1] * expected.clip(1e-6))
    shares = variances[:-1].astype(float) + 1e-12
    return np.asarray(shares / shares.sum())


def _split(vectors: Vectors, groups: Sequence[FeatureGroup]) -> list[Vectors]:
    return np.hsplit(vectors, np.cumsum([group.width for group in groups])[:-1])
