"""Writes predictions as they come: as a table, as CSV, or as one JSON list."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any, Protocol

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import Box
from cropline.prediction import Result, results

_CORNERS = Box._fields[1:]
VERDICTS = {True: "pass", False: "FAIL"}
_WHY = {"unknown": "unknown: unlike the training images", "unsure": "unsure"}


class Screen(Protocol):
    def write(self, text: str | Iterable[str]) -> None: ...
    def write_json(self, value: object, prefix: str = "") -> None: ...
    def write_csv(self, row: str) -> None: ...


def as_json(screen: Screen, rows: Iterable[Result]) -> None:
    opening = "["
    for result in rows:
        screen.write_json(result, opening)
        opening = ","
    screen.write("]" if opening == "," else "[]")


def as_text(cell: Any) -> Any:
    """A spreadsheet would take text that starts like a formula for one."""
    if isinstance(cell, bool):
        return json.dumps(cell)
    if isinstance(cell, list):
        cell = ";".join(cell) if all(isinstance(part, str) for part in cell) else json.dumps(cell)
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def as_csv(screen: Screen, rows: Iterable[Result], card: ModelCard, top: int) -> None:
    def write(cells: Iterable[Any]) -> None:
        line = io.StringIO()
        csv.writer(line).writerow(map(as_text, cells))
        screen.write_csv(line.getvalue().removesuffix("\r\n"))

    decided = results.decisions(card, results.failed(card, ""))
    where = ("record",) if card.kind == "records" else _CORNERS
    write(["path", *where, *results.columns(card, top), "error", *decided])
    for result in rows:
        place = map((result | result.get("box", {})).get, where)
        predicted = results.cells(card, result, top).values()
        write(
            [
                result["path"],
                *place,
                *predicted,
                result.get("error"),
                *results.decisions(card, result).values(),
            ]
        )


def as_table(screen: Screen, rows: Iterable[Result], card: ModelCard, top: int) -> None:
    words = {name: f"{words} ({name})" for name, words in card.class_names.items()}
    longest = max((len(words.get(n, n)) for head in card.heads for n in head.classes), default=0)
    columns = results.columns(card, top)
    widths = [max(len(name), min(longest, 32) if "label" in name else 7) for name in columns]

    def shown(cell: Any) -> str:
        if isinstance(cell, list):
            return ", ".join(map(shown, cell[:4])) + f" and {len(cell) - 4} more" * (len(cell) > 4)
        if isinstance(cell, bool):
            return VERDICTS[cell]
        if isinstance(cell, float):
            return f"{cell:.3f}" if abs(cell) < 1000 else f"{cell:.6g}"
        return "-" if cell is None else words.get(cell, str(cell))

    def write(cells: Iterable[str], place: str) -> None:
        screen.write("  ".join([*map(str.ljust, cells, widths), place]))

    if len(columns) > 2:
        write(columns, "path")
    for result in rows:
        if "error" not in result:
            write(
                map(shown, results.cells(card, result, top).values()),
                place_of(result) + remark(card, result),
            )


def remark(card: ModelCard, result: Result) -> str:
    """Says where the decision isn't simply the likeliest class."""
    remarks = []
    for head in (head for head in card.heads if not head.per_item):
        own = results.of_output(result, head)
        if own["abstained"] == "unsure" and own.get("label", "") is None:
            remarks.append("unsure which defect")
        elif own["abstained"]:
            remarks.append(
                _WHY[own["abstained"]]
                + f" of {head.name}" * bool(head.key and own["abstained"] == "unsure")
            )
        elif head.task == "classification" and own["decision"] != own["label"]:
            remarks.append(f"decided as {own['decision']}, for its recall target")
    return "".join(f"  ({text})" for text in dict.fromkeys(remarks))


def place_of(result: Result) -> str:
    if "box" in result:
        corners = " ".join(f"{share:.2f}" for share in result["box"].values())
        return f"{result['path']} [{corners}]"
    return str(result["path"]) + (f", record {result['record']}" if result.get("record") else "")
