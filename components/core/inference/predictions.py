"""A model's raw predictions, and the file that keeps them so that none is computed twice."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts import linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.storage import files

_ACTIVATIONS = {
    "classification": lambda logits: special.softmax(logits, axis=1),
    "multi_label": special.expit,
    "regression": lambda values: values,
}


class Prediction(NamedTuple):
    """One output's probabilities or values for each item, and each example's item count."""

    rows: NDArray[np.float32]
    lengths: NDArray[np.int64]


Predictions = dict[str, Prediction]  # By the output's name.
# For each example's key: by output, the rows of its items.
ByExample = dict[str, dict[str, NDArray[np.float32]]]


def by_example(keys: Sequence[str], batch: Predictions) -> ByExample:
    parts = {name: np.split(rows, np.cumsum(sizes)[:-1]) for name, (rows, sizes) in batch.items()}
    return {key: {name: parts[name][n] for name in parts} for n, key in enumerate(keys)}


def as_batch(examples: Sequence[Mapping[str, NDArray[np.float32]]]) -> Predictions:
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    return {n: Prediction(np.concatenate(c), np.array([*map(len, c)])) for n, c in columns.items()}


def from_embeddings(model: str, keys: Sequence[str], vectors: Vectors) -> ByExample:
    """Applies the head of a model that was trained on these embeddings."""
    ones, batch = np.ones(len(keys), np.int64), {}
    for head, linear in zip(ModelCard.load(model).heads, linear_heads.load(model), strict=True):
        batch[head.name] = Prediction(
            _ACTIVATIONS[head.task](vectors @ linear.kernel + linear.bias), ones
        )
    return by_example(keys, batch)


def file_of(card: ModelCard) -> str:
    """Returns the name of a model's kept predictions, within an evaluation's artifact."""
    return f"answers/{card.id}.npz"


def save(folder: str, card: ModelCard, known: ByExample) -> None:
    batch = as_batch(list(known.values()))
    arrays = (array for head in card.heads for array in batch[head.name])
    with files.writing(files.join(folder, file_of(card))) as file:
        np.savez(file, np.array(list(known), "S"), *arrays)


def load(folder: str, card: ModelCard) -> ByExample:
    with np.load(io.BytesIO(files.read(files.join(folder, file_of(card))))) as stored:
        keys, *arrays = stored.values()
    batch = {h.name: Prediction(*arrays[2 * n : 2 * n + 2]) for n, h in enumerate(card.heads)}
    return by_example([key.decode() for key in keys], batch)
