"""A model's raw predictions, and the file that keeps them so that none is computed twice."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Rule
from components.core.features.heads import Head
from components.core.models import deciding
from components.core.storage import files


class Prediction(NamedTuple):
    """One output's probabilities or values for each item, and each example's item count."""

    rows: NDArray[np.float32]
    lengths: NDArray[np.int64]


Predictions = dict[str, Prediction]  # By the output's name.
# These stand in place of an output's name: for a model that knows unknown images, and for one that
# passes or fails them.
FAMILIARITY, DEFECT_SCORE = "", ":defect_score"
FAILED = "(failed)"  # What is scored of a part that fails, and gets no class.
# For each example's key: by output, the rows of its items.
ByExample = dict[str, dict[str, NDArray[np.float32]]]


def by_example(keys: Sequence[str], batch: Predictions) -> ByExample:
    parts = {name: np.split(rows, np.cumsum(sizes)[:-1]) for name, (rows, sizes) in batch.items()}
    return {key: {name: parts[name][n] for name in parts} for n, key in enumerate(keys)}


def as_batch(examples: Sequence[Mapping[str, NDArray[np.float32]]]) -> Predictions:
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    return {n: Prediction(np.concatenate(c), np.array([*map(len, c)])) for n, c in columns.items()}


class Choices(NamedTuple):
    """Each item's class by its number, or else UNSURE or UNKNOWN."""

    label: NDArray[Any]  # The likeliest, unless that is a good class and the part fails.
    decision: NDArray[Any]
    passed: NDArray[np.bool_] | None = None  # Only of the output that has the good classes.


def choices(card: ModelCard, head: Head, batch: Predictions) -> Choices:
    """Applies a model's own rule to an output of classes."""
    indices = batch[head.name].rows.argmax(axis=1), _decided(card, head, batch)["decision_index"]
    if not (passing := card.passing_of(head)):
        return Choices(*indices)
    passed = deciding.passes(np, batch[DEFECT_SCORE].rows[:, 0], indices[1], passing.threshold)
    label, decision = (deciding.unless_failed(np, head, passing, own, passed) for own in indices)
    return Choices(label, decision, passed)


def _decided(card: ModelCard, head: Head, batch: Predictions) -> dict[str, Any]:
    rule = card.decisions.rules[head.name] if card.decisions else Rule.plain(head)
    familiarity = batch[FAMILIARITY].rows[:, 0] if FAMILIARITY in batch else None
    rows = batch[head.name].rows
    return deciding.decide(np, head.task, rows, familiarity, deciding.Thresholds.of(rule))


class Answers(NamedTuple):
    """What a model says of each item: a class, a flag for each tag, or numbers."""

    served: NDArray[Any]  # The decision or, where the model abstains, the label or FAILED.
    decisions: NDArray[Any]  # Where it abstains, a class is None and no tag is set.
    abstained: NDArray[Any]  # None, "unsure" or "unknown".
    chosen: Choices | None = None  # Only of an output of classes.

    @property
    def passed(self) -> NDArray[np.bool_] | None:
        return self.chosen.passed if self.chosen else None


def answers(card: ModelCard, head: Head, batch: Predictions) -> Answers:
    """Applies a model's own rule to its predictions.

    The gate, `evaluate`, `predict`, `serve` and `export` all take their answers from here.
    """
    if head.task == "classification":
        label, index, _ = chosen = choices(card, head, batch)
        names = np.array([FAILED, *head.classes], object)
        served = names[np.where(index < 0, label, index) - deciding.UNSURE]
        reasons = np.array(["unknown", "unsure", None])[index.clip(max=0) - deciding.UNKNOWN]
        return Answers(served, np.where(index < 0, np.array(None), served), reasons, chosen)
    rows, decided = batch[head.name].rows, _decided(card, head, batch)
    reasons = np.array([None, "unknown"])[decided["unknown"].astype(int)]
    if head.task == "regression":
        return Answers(rows, rows, reasons)
    served = np.where(decided["unknown"][:, np.newaxis], rows > 0.5, decided["tags"])
    return Answers(served, decided["tags"], reasons)


def _names(card: ModelCard) -> list[str]:
    others = [FAMILIARITY] * card.knows_unknown + [DEFECT_SCORE] * bool(card.passing)
    return [head.name for head in card.heads] + others


def file_of(card: ModelCard, is_int8: bool) -> str:
    """Returns the name of a model's kept predictions, within an evaluation's artifact."""
    return f"answers/{card.id}{'-int8' * is_int8}.npz"


def save(folder: str, card: ModelCard, is_int8: bool, known: ByExample) -> None:
    batch = as_batch(list(known.values()))
    arrays = (array for name in _names(card) for array in batch[name])
    with files.writing(files.join(folder, file_of(card, is_int8))) as file:
        np.savez(file, np.array(list(known), "S"), *arrays)


def load(folder: str, card: ModelCard, is_int8: bool) -> ByExample:
    with np.load(io.BytesIO(files.read(files.join(folder, file_of(card, is_int8))))) as stored:
        keys, *arrays = stored.values()
    batch = {name: Prediction(*arrays[2 * n : 2 * n + 2]) for n, name in enumerate(_names(card))}
    return by_example([key.decode() for key in keys], batch)
