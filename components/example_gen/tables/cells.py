"""Numbers, flags and tags, as people write them in a table's cells."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from components.core.errors import InputError
from components.core.features import notation
from components.core.storage import documents, text
from components.example_gen.tables.table import Row, Table

_FLAGS = {
    **dict.fromkeys("1 true t yes y x wahr ja vrai oui".split(), True),
    **dict.fromkeys(["", *"0 -1 false f no n falsch nein faux non".split()], False),
}
_BETWEEN_TAGS = r"[,;|\n]"
# Several values, as JSON, Python, NumPy or PostgreSQL writes them.
LIST = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"].*|)\)|set\(()\)", re.DOTALL)
# What a spreadsheet's last row may be called.
TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_SAMPLE = 1000


def number_reader(table: Table, column: int) -> Callable[[Row], float | None]:
    """Returns a reader of a column's numbers, which gives None for a cell that holds none."""
    numbers = _bare_numbers(table.values(column), table)
    marks = {number.mark for number in numbers.values()}
    is_doubtful = not any(marks) and _may_mark_thousands(table, list(numbers.values()))

    def read(row: Row) -> float | None:
        if (number := numbers.get(cell := row.cell(column))) is None:
            return None
        if number.is_ambiguous and is_doubtful:
            raise InputError(
                f"{table.place(row)}, has {cell} under {table.name(column)}. Is that a decimal "
                f"{'comma' if ',' in cell else 'point'}? Write the numbers without thousands "
                "marks, and with more or fewer decimals than three."
            )
        return number.value("comma" if "comma" in marks else "point")

    return read


def _bare_numbers(cells: Iterable[str], table: Table) -> dict[str, notation.Number]:
    numbers = {cell: notation.number_in(cell, cell in table.floats) for cell in set(cells)}
    return {cell: number for cell, number in numbers.items() if number and not number.unit}


def _may_mark_thousands(table: Table, numbers: list[notation.Number]) -> bool:
    """1.250 is what it seems to be, unless it stands beside decimal commas or among such as 950."""
    digits = [number.digits for number in numbers if number.is_ambiguous]
    if not digits or any("," in own for own in digits):
        return bool(digits)
    others = (cell for row in table.rows[:_SAMPLE] for cell in row.cells)
    marks = {number.mark for number in _bare_numbers(others, table).values()}
    return "point" not in marks and ("comma" in marks or any(n.is_in_hundreds for n in numbers))


def is_number(cell: str) -> bool:
    number = notation.number_in(cell)
    return bool(number and not number.unit and not cell.isalpha())  # Nan and Inf may be names.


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
    is_list = LIST.fullmatch(cell)
    # NumPy prints a list with no commas.
    inner = re.sub(r"'\s+'", "','", "".join(is_list.groups(""))) if is_list else cell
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
