"""A model's answers as JSON values, and those as the cells of a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.features.heads import Head
from components.core.inference.predictions import DEFECT_SCORE, Answers, Predictions, answers

_DECIDED = ("decision", "abstained")
_PASS_OR_FAIL = ("passed", "defect_score")  # Of the whole example, and never nested by output.
_FIELDS: dict[str, tuple[str, ...]] = {
    "classification": ("label", "score"),
    "multi_label": ("labels", "scores"),
    "regression": ("value",),
}


def _joined(card: ModelCard, by_name: dict[str, Any]) -> dict[str, Any]:
    """Nests the fields by output, unless there is only one output."""
    return {"outputs": by_name} if len(card.heads) > 1 else dict(by_name[card.heads[0].name])


def of_output(result: dict[str, Any], head: Head) -> dict[str, Any]:
    """Returns one output's fields of a result."""
    return result["outputs"][head.name] if head.key else result


def failed(card: ModelCard, error: str) -> dict[str, Any]:
    empty = {head.name: dict.fromkeys(_FIELDS[head.task] + _DECIDED) for head in card.heads}
    return _joined(card, empty) | dict.fromkeys(_pass_or_fail(card)) | {"error": error}


def _pass_or_fail(card: ModelCard) -> tuple[str, ...]:
    return _PASS_OR_FAIL if card.passing else ()


def of_batch(card: ModelCard, batch: Predictions, top: int) -> list[dict[str, Any]]:
    if not batch:
        return []
    said = {head.name: answers(card, head, batch) for head in card.heads}
    columns = [_of_examples(head, batch, said[head.name], top) for head in card.heads]
    rows = [_joined(card, dict(zip(said, row, strict=True))) for row in zip(*columns, strict=True)]
    if card.passing and (passed := said[card.passing.output].passed) is not None:
        for row, verdict, [score] in zip(rows, passed, batch[DEFECT_SCORE].rows, strict=True):
            row |= {"passed": bool(verdict), "defect_score": float(score)}
    return rows


def _of_examples(
    head: Head, batch: Predictions, said: Answers, top: int
) -> Iterator[dict[str, Any]]:
    rows, lengths = batch[head.name]
    for own in np.split(np.arange(len(rows)), np.cumsum(lengths)[:-1]):
        items = [_of_item(head, rows[n], said, n, top) for n in own]
        keys = items[0] if items else _FIELDS[head.task] + _DECIDED
        yield {key: [item[key] for item in items] for key in keys} if head.per_item else items[0]


def _of_item(
    head: Head, row: NDArray[np.float32], said: Answers, item: int, top: int
) -> dict[str, Any]:
    served, abstained = said.served[item], said.abstained[item]
    order = np.argsort(-row, kind="stable")
    if head.task == "regression":
        fields = {"value": (served := row.reshape(head.feature.item_shape).tolist())}
    elif head.task == "multi_label":
        served = [head.classes[n] for n in order if served[n]]
        scores = {head.classes[n]: float(row[n]) for n in order}
        fields = {"labels": served, "scores": scores}
    else:
        best = [{"label": head.classes[n], "score": float(row[n])} for n in order[:top]]
        has_none = said.chosen and said.chosen.label[item] < 0
        fields = {"label": None, "score": 0.0} if has_none else best[0]
        fields = fields | ({"top": best} if top > 1 else {})
    return fields | {"decision": None if abstained else served, "abstained": abstained}


def decisions(card: ModelCard, result: dict[str, Any]) -> dict[str, Any]:
    """The decisions of one result, by column. A model that only predicts has none."""
    heads = card.heads if card.decisions else []
    return {head.named(key): of_output(result, head)[key] for head in heads for key in _DECIDED}


def each_decision(
    card: ModelCard, result: dict[str, Any]
) -> Iterator[tuple[Head, Any, str | None]]:
    """Yields each output's decision and reason to abstain, for each item of one result."""
    for head in card.heads:
        own = of_output(result, head)
        columns = (own[key] if head.per_item else [own[key]] for key in _DECIDED)
        yield from ((head, decision, why) for decision, why in zip(*columns, strict=True))


def columns(card: ModelCard, top: int) -> list[str]:
    return list(cells(card, failed(card, ""), top))


def cells(card: ModelCard, result: dict[str, Any], top: int) -> dict[str, Any]:
    """The predictions of one result, by column."""
    row = {key: result[key] for key in _pass_or_fail(card)}
    for head in card.heads:
        own = of_output(result, head)
        fields = _FIELDS[head.task][: 1 if head.task == "multi_label" else None]
        row |= {head.named(key): own[key] for key in fields}
        if head.task == "classification" and not head.per_item:
            for place in range(1, min(top, head.width)):
                ranked = own["top"][place] if "top" in own else dict.fromkeys(fields)
                row |= {head.named(f"{key}_{place + 1}"): ranked[key] for key in fields}
    return row
