"""The head of a model that was trained on embeddings, which NumPy can apply to stored ones."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.card import extra
from components.core.storage import files

_FILE = "heads.npz"


class LinearHead(NamedTuple):
    """`embedding @ kernel + bias` gives an output's logits or values."""

    kernel: NDArray[np.float32]
    bias: NDArray[np.float32]


def save(model: str, heads: Mapping[str, LinearHead]) -> None:
    with files.writing(files.join(extra(model), _FILE)) as file:
        np.savez(file, *(np.vstack(head) for head in heads.values()))


def load(model: str) -> list[LinearHead]:
    """Returns them in the order of the card's heads."""
    with np.load(io.BytesIO(files.read(files.join(extra(model), _FILE)))) as arrays:
        return [LinearHead(joined[:-1], joined[-1]) for joined in arrays.values()]
