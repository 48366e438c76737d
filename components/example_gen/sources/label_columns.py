"""The columns of a table that the recipe's outputs learn from: classes, tags and numbers."""

import math
import re
from collections.abc import Callable

from components.core.errors import InputError
from components.core.recipe.data import Target
from components.core.storage import text
from components.example_gen.item import Targets
from components.example_gen.sources.tables import Row, Table

# 1,234 may be a thousand and more, or little more than one.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?")


def reader(table: Table, targets: tuple[Target, ...]) -> Callable[[Row], Targets]:
    columns = {target: table.require(target.label, "outputs") for target in targets}
    parsers = {target: _parser(table, target, column) for target, column in columns.items()}
    return lambda row: {target.label: parse(row) for target, parse in parsers.items()}


def _parser(table: Table, target: Target, column: int) -> Callable[[Row], list[str] | list[float]]:
    if target.task == "classification":
        return lambda row: [text.name(row.cell(column))]
    if target.task == "multi_label":
        between = re.compile(re.escape(target.separator) if target.separator else r"[,;|\n]")

        def tags(row: Row) -> list[str]:
            cell = row.cell(column)
            # As pandas writes a list.
            listed = cell.startswith("[") and cell.endswith("]")
            parts = between.split(cell[1:-1] if listed else cell)
            return sorted({text.name(p.strip(" '\"") if listed else p) for p in parts} - {""})

        return tags
    cells = [_plain(row.cell(column)) for row in table.rows]
    commas = any(_DECIMAL_COMMA.fullmatch(c) and not _GROUPED.fullmatch(c) for c in cells)
    points = any("." in cell or cell.count(",") > 1 for cell in cells)

    def number(row: Row) -> list[float]:
        cell = _plain(row.cell(column))
        if commas and "," in cell:
            cell = cell.replace(".", "").replace(",", ".")
        elif _GROUPED.fullmatch(cell):
            if not points:
                raise InputError(
                    f"{table.path}, line {row.line}, has {cell} under {target.label}. Is that a "
                    "decimal comma? Write the numbers with points, and without thousands marks."
                )
            cell = cell.replace(",", "")
        try:
            return [float(cell)]
        except ValueError:
            return [math.nan]  # The Validator stops the run, and names the image.

    return number


def _plain(number: str) -> str:
    """Without spaces, and with ASCII's signs. `float` reads the digits of any script."""
    return re.sub(r"\s", "", number).translate(str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,"))
