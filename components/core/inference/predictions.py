"""A model's raw predictions, and the file that keeps them so that none is computed twice."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts import linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Rule
from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.features.heads import Head
from components.core.models import deciding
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
# These stand in place of an output's name: for a model that knows unknown images, and for one that
# passes or fails them.
FAMILIARITY, DEFECT_SCORE = "", ":defect_score"
# For each example's key: by output, the rows of its items.
ByExample = dict[str, dict[str, NDArray[np.float32]]]


def by_example(keys: Sequence[str], batch: Predictions) -> ByExample:
    parts = {name: np.split(rows, np.cumsum(sizes)[:-1]) for name, (rows, sizes) in batch.items()}
    return {key: {name: parts[name][n] for name in parts} for n, key in enumerate(keys)}


def as_batch(examples: Sequence[Mapping[str, NDArray[np.float32]]]) -> Predictions:
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    return {n: Prediction(np.concatenate(c), np.array([*map(len, c)])) for n, c in columns.items()}


def from_embeddings(
    model: str, keys: Sequence[str], vectors: Vectors, stored_patches: Iterable[list[Vectors]] = ()
) -> ByExample:
    """Applies the head, and any memory, of a model that was trained on these embeddings."""
    from components.core.models import patches, saved_model

    card, ones, batch = ModelCard.load(model), np.ones(len(keys), np.int64), {}
    references, memory = saved_model.load_references(model)
    strangeness = [
        patches.strangeness_in_numpy(np.stack([*map(patches.distances_in_numpy, own, memory)]))
        for own in (stored_patches if memory else ())
    ]
    for head, linear in zip(card.heads, linear_heads.load(model), strict=True):
        temperature = card.decisions.rules[head.name].temperature if card.decisions else 1
        logits = (vectors @ linear.kernel + linear.bias) / np.float32(temperature)
        batch[head.name] = Prediction(_ACTIVATIONS[head.task](logits), ones)
        if passing := card.passing_of(head):
            score = deciding.defect_score(
                np, head, passing, batch[head.name].rows, [*np.transpose(strangeness)]
            )
            batch[DEFECT_SCORE] = Prediction(score[:, np.newaxis], ones)
    if references is not None:
        blocks = np.array_split(
            unit_length(vectors[:, : len(references)]), len(vectors) // 1024 + 1
        )
        familiarity = np.concatenate([deciding.familiarity_of(b @ references) for b in blocks])
        batch[FAMILIARITY] = Prediction(familiarity[:, np.newaxis], ones)
    return by_example(keys, batch)


class Answers(NamedTuple):
    """What a model says of each item: a class, a flag for each tag, or numbers."""

    served: NDArray[Any]  # The decision or, where the model abstains, what is likeliest.
    decisions: NDArray[Any]  # Where it abstains, a class is None and no tag is set.
    abstained: NDArray[Any]  # None, "unsure" or "unknown".
    passed: NDArray[np.bool_] | None = None  # Only of the output that has the good classes.


def answers(card: ModelCard, head: Head, batch: Predictions) -> Answers:
    """Applies a model's own rule to its predictions.

    The gate, `evaluate`, `predict`, `serve` and `export` all take their answers from here.
    """
    rule = card.decisions.rules[head.name] if card.decisions else Rule.plain(head)
    familiarity = batch[FAMILIARITY].rows[:, 0] if FAMILIARITY in batch else None
    rows = batch[head.name].rows
    decided = deciding.decide(np, head.task, rows, familiarity, deciding.Thresholds.of(rule))
    if head.task == "classification":
        index = decided["decision_index"]
        served = np.array(head.classes, object)[np.where(index < 0, rows.argmax(axis=1), index)]
        reasons = np.array(["unknown", "unsure", None])[index.clip(max=0) - deciding.UNKNOWN]
        passed = None
        if passing := card.passing_of(head):
            passed = deciding.passes(np, batch[DEFECT_SCORE].rows[:, 0], index, passing.threshold)
        return Answers(served, np.where(index < 0, np.array(None), served), reasons, passed)
    reasons = np.array([None, "unknown"])[decided["unknown"].astype(int)]
    if head.task == "regression":
        return Answers(rows, rows, reasons)
    served = np.where(decided["unknown"][:, np.newaxis], rows > 0.5, decided["tags"])
    return Answers(served, decided["tags"], reasons)


def _names(card: ModelCard) -> list[str]:
    others = [FAMILIARITY] * card.knows_unknown + [DEFECT_SCORE] * bool(card.passing)
    return [head.name for head in card.heads] + others


def file_of(card: ModelCard) -> str:
    """Returns the name of a model's kept predictions, within an evaluation's artifact."""
    return f"answers/{card.id}.npz"


def save(folder: str, card: ModelCard, known: ByExample) -> None:
    batch = as_batch(list(known.values()))
    arrays = (array for name in _names(card) for array in batch[name])
    with files.writing(files.join(folder, file_of(card))) as file:
        np.savez(file, np.array(list(known), "S"), *arrays)


def load(folder: str, card: ModelCard) -> ByExample:
    with np.load(io.BytesIO(files.read(files.join(folder, file_of(card))))) as stored:
        keys, *arrays = stored.values()
    batch = {name: Prediction(*arrays[2 * n : 2 * n + 2]) for n, name in enumerate(_names(card))}
    return by_example([key.decode() for key in keys], batch)
