"""The table that drift is found from: a row for each photo or box, with what the model said of it.

Each output has `answer`, its served class or tags, `abstained`, and `confidence`, the probability
of that class. `familiarity`, `defect_score` and `failed` are there if the model gives them, and
`looks.py` gives the measures of the pixels. Rows that are no independent trials, such as one
photo's boxes, have the same `group`.
"""

from collections import Counter
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from components.core.artifacts.card import ModelCard
from components.core.features.heads import Head
from components.core.inference.predictions import DEFECT_SCORE, FAMILIARITY, Predictions, answers


def answered(card: ModelCard, batch: Predictions) -> pd.DataFrame:
    """Returns the columns that come from the model."""
    columns: dict[str, Any] = {}
    for head in card.heads:
        said, rows = answers(card, head, batch), batch[head.name].rows
        columns[head.named("abstained")] = [reason or "" for reason in said.abstained]
        if head.task == "multi_label":
            columns[head.named("answer")] = [[*compress(head.classes, own)] for own in said.served]
        if said.chosen:
            # Photos are compared within a class, so a part that fails keeps its likeliest one.
            index = np.where(said.chosen.decision < 0, rows.argmax(axis=1), said.chosen.decision)
            columns[head.named("answer")] = np.array(head.classes, object)[index]
            if head in classifiers(card):
                columns[head.named("confidence")] = rows[np.arange(len(rows)), index]
        if said.passed is not None:
            columns |= {"failed": ~said.passed, "defect_score": batch[DEFECT_SCORE].rows[:, 0]}
    if FAMILIARITY in batch:
        columns["familiarity"] = batch[FAMILIARITY].rows[:, 0]
    return pd.DataFrame(columns)


def classifiers(card: ModelCard) -> list[Head]:
    """Returns the outputs that choose among classes, and so have an accuracy."""

    def knows_one_class(head: Head) -> bool:
        """A model of good parts alone may have classes of defects that only test has shown it."""
        passing = card.passing_of(head)
        if passing and passing.patches and not passing.patches.log_odds:
            return len(passing.good) == 1
        return head.width == 1

    return [h for h in card.heads if h.task == "classification" and not knows_one_class(h)]


def main_head(card: ModelCard) -> Head:
    """Returns the output that passes parts, or else the first that chooses among classes."""
    return next(chain(filter(card.passing_of, card.heads), classifiers(card), card.heads))


def strangeness(card: ModelCard, rows: pd.DataFrame) -> pd.Series:
    """Returns a number for each row, which is higher the less it is like what the model knows."""
    if card.patch_score:
        return rows.defect_score
    column = "familiarity" if card.knows_unknown else main_head(card).named("confidence")
    return -rows[column] if column in rows else pd.Series(0.0, rows.index)


class Shares(NamedTuple):
    """What one output said of some photos."""

    unknown: float
    unsure: float
    class_shares: dict[str, float]  # Of the served classes or tags.

    @classmethod
    def of(cls, head: Head, rows: pd.DataFrame) -> "Shares":
        reasons = Counter(rows[head.named("abstained")].tolist())
        served = rows[head.named("answer")].tolist() if head.classes else []
        sizes = Counter(chain(*served) if head.task == "multi_label" else served)
        by_class = {name: sizes[name] / len(rows) for name in head.classes}
        return cls(reasons["unknown"] / len(rows), reasons["unsure"] / len(rows), by_class)
