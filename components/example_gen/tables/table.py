"""Tables and lists, as scripts write them and as spreadsheets save them.

A table is CSV, TSV, `.xlsx`, Parquet, JSON, JSON Lines, or a list with a label after each path.
Text may be UTF-8, UTF-16 or Windows-1252, with commas, semicolons, tabs, bars or spaces between its
cells. Title rows, a row of units below the header, and a row of totals are skipped.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from components.core import limits
from components.core.errors import InputError, nearest
from components.example_gen.folder.tree import is_image

_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Table(NamedTuple):
    path: str
    header: list[str]
    rows: list[Row]
    unit: str = "line"  # What a row's number counts.
    # The cells such as 1.125 that the file stores as numbers, so that the point marks no thousands.
    floats: frozenset[str] = frozenset()

    def column(self, names: Iterable[str]) -> int | None:
        """The column of the first of these names that the table has."""
        header = [plain(name) for name in self.header]
        for name in map(plain, names):
            if header.count(name) > 1:
                raise InputError(f"{self.path} has two columns named {name}. Rename one.")
            if name in header:
                return header.index(name)
        return None

    @property
    def width(self) -> int:
        return len(self.header) or max((len(row.cells) for row in self.rows), default=0)

    def name(self, column: int) -> str:
        """Returns a column's name, which is its number where the header doesn't reach."""
        return self.header[column] if column < len(self.header) else str(column + 1)

    def values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.line}"

    def check_width(self, row: Row) -> None:
        if self.header and any(row.cells[len(self.header) :]):
            raise InputError(
                f"{self.place(row)}, has more cells than the header. Quote cells with commas."
            )

    def require(self, name: str, key: str) -> int:
        if not self.header and name in map(self.name, range(self.width)):
            return int(name) - 1
        column = self.column([name])
        if column is None:
            hint = nearest(name, map(self.name, range(self.width)))
            raise InputError(f"{key}: {self.path} has no column {name}. {hint}")
        return column


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def check_cells(path: str, rows: int, columns: int) -> None:
    if rows * columns > limits.TABLE_CELLS:
        raise InputError(
            f"{path} has {rows:,} rows and {columns:,} columns, and a table may have "
            f"{limits.TABLE_CELLS:,} cells. Leave out the columns that aren't needed."
        )


def read_table(
    path: str, source: str, names: Iterable[str], is_data: Callable[[str], bool] = lambda _: False
) -> Table | None:
    """Finds the delimiter and the header, below any title rows.

    The header is the first row with one of `names` and another cell. Failing that, it is the row
    above the first that has a cell which `is_data`, and empty where there is none.
    """
    wanted = set(map(plain, names))
    heads = {
        delimiter: _rows(path, source[: 1 << 16], delimiter, strict=False)
        for delimiter in _DELIMITERS
    }
    for by_name in (True, False):
        headers = []
        for delimiter, rows in heads.items():
            for number, row in enumerate(rows[:50]):
                filled = [cell for cell in row.cells if cell]
                if by_name and len(filled) > 1 and wanted & set(map(plain, filled)):
                    headers.append((len(filled), delimiter, number))
                    break
                if len(filled) > 1 and any(map(is_data, filled)):
                    headers += [] if by_name else [(len(filled), delimiter, number - 1)]
                    break
        if headers:
            _, delimiter, number = max(headers)
            rows = _rows(path, source, delimiter, strict=True)
            above = rows[number].cells if number >= 0 else []
            # A lone cell is a title, unless it is the one column beside pandas' unnamed index.
            is_indexed = len(above) == 2 and not above[0] and len(rows[number + 1].cells) == 2
            header = above if sum(map(bool, above)) > 1 or is_indexed else []
            # Files that were joined repeat their header.
            return Table(path, header, [row for row in rows[number + 1 :] if row.cells != header])
    return None


def read_any_table(path: str, source: str) -> Table | None:
    """Finds the delimiter and the header by the rows' widths, where no name is known."""

    def usual_width(rows: list[Row]) -> tuple[int, int]:
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(((times, width) for width, times in widths.items()), default=(0, 0))

    # With decimal commas, commas divide every row but the header evenly too. So they lose a tie.
    heads = {d: _rows(path, source[: 1 << 18], d, strict=False)[:200] for d in "\t;|,"}
    delimiter = max(heads, key=lambda d: usual_width(heads[d])[0])
    _, width = usual_width(heads[delimiter])
    rows = _rows(path, source, delimiter, strict=True)
    sizes = [sum(map(bool, row.cells)) for row in rows[:50]]
    # The header is the first row that is as full as any, but for the column of pandas' index.
    fullest = min(max(sizes, default=0), width or 1)
    for number, row in enumerate(rows[:50]):
        if sizes[number] + (not row.cells[0]) >= fullest and len(row.cells) >= width:
            return Table(path, row.cells, rows[number + 1 :])
    return None


def _rows(path: str, source: str, delimiter: str, strict: bool) -> list[Row]:
    reader = csv.reader(io.StringIO(source), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip().lstrip("\ufeff") for cell in cells]
            if strict and cells and "\n" in cells[-1] and source.rstrip().endswith(cells[-1]):
                raise csv.Error("a quote is never closed")
            if any(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {line}, can't be read as a table: {error}.") from error
    if strict:
        check_cells(path, len(rows), max((len(row.cells) for row in rows), default=0))
    return rows


def read_list(source: str) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments, less a spreadsheet's quotes."""
    lines = (line.strip().rstrip(",;\t ").lstrip("\ufeff") for line in source.split("\n"))
    return [
        (number, line[1:-1] if line[0] == line[-1] == '"' else line)
        for number, line in enumerate(lines, 1)
        if line and not (line.startswith("#") and not is_image(line))
    ]
