"""Numbers, flags and tags, as people write them in a table's cells."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from components.core.errors import InputError
from components.core.features import notation
from components.core.storage import documents, text
from components.example_gen.tables.table import Row, Table

_ASCII_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")
_FLAGS = {
    **dict.fromkeys(["1", "true", "yes", "x", "wahr", "vrai"], True),
    **dict.fromkeys(["0", "false", "no", "", "-1", "falsch", "faux"], False),
}
_BETWEEN_TAGS = r"[,;|\n]"


def number_reader(table: Table, column: int) -> Callable[[Row], float | None]:
    """Returns a reader of a column's numbers, which gives None for a cell that holds none."""
    numbers = {cell: notation.number_in(cell) for cell in set(table.values(column))}
    bare = {cell: number for cell, number in numbers.items() if number and not number.unit}
    has_commas = any(number.mark == "comma" for number in bare.values())
    has_points = any("." in cell or number.mark for cell, number in bare.items())

    def read(row: Row) -> float | None:
        if (number := bare.get(cell := row.cell(column))) is None:
            return None
        if number.is_ambiguous and not has_points:
            raise InputError(
                f"{table.place(row)}, has {cell} under {table.name(column)}. Is that a "
                "decimal comma? Write the numbers with points, and without thousands marks."
            )
        return number.value("comma" if has_commas else "point")

    return read


def _plain(number: str) -> str:
    """Without spaces, and with ASCII's signs. `float` reads the digits of any script."""
    return "".join(number.split()).translate(_ASCII_SIGNS)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?", _plain(cell)))


def flag_in(cell: str) -> bool | None:
    """Returns whether a cell says yes or no, in any of their spellings, or None if neither."""
    word = cell.lower()
    if word not in _FLAGS:
        with suppress(ValueError):
            word = f"{float(cell.replace(',', '.')):.9g}"
    return _FLAGS.get(word)


def is_set(cell: str) -> bool:
    return bool(flag_in(cell))


def holds_flags(table: Table, column: int) -> bool:
    is_filled = any(row.cell(column) for row in table.rows)
    return is_filled and all(flag_in(row.cell(column)) is not None for row in table.rows)


def tags_in(cell: str, separator: str | None = None) -> list[str]:
    """Returns the sorted tags of a cell, which may also be a list as pandas or JSON writes it."""
    if cell.startswith(("[", '{"choices"')):
        try:
            value = documents.parse_json(cell)
            tags = value["choices"] if isinstance(value, dict) else value
            return sorted({text.name(str(tag)) for tag in tags} - {""})
        except (ValueError, TypeError):
            pass
    is_list = cell.startswith("[") and cell.endswith("]")
    # NumPy prints a list with no commas.
    inner = re.sub(r"'\s+'", "','", cell[1:-1]) if is_list else cell
    parts = re.split(re.escape(separator) if separator else _BETWEEN_TAGS, inner)
    return sorted({text.name(part.strip(" '\"") if is_list else part) for part in parts} - {""})


def tag_separator(values: Iterable[str]) -> str | None:
    """Returns what stands between the parts of these values, if they look like sets of tags.

    Tags recur in other company, or alone. The words of names such as `golden retriever` don't.
    """
    distinct = set(values) - {""}
    for separator in "|;, ":
        joined = [value.split(separator) for value in distinct if separator in value]
        parts = {part.strip() for value in distinct for part in value.split(separator)} - {""}
        stand_alone = any(distinct.issuperset(map(str.strip, own)) for own in joined)
        # Names on a grid, such as each colour of each garment, all have the same length.
        vary = len({value.count(separator) for value in distinct}) > 1
        if joined and (separator == "|" or stand_alone or (vary and len(parts) <= len(distinct))):
            return separator
    return None
