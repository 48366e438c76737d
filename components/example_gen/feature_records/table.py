"""CSV, Excel and Parquet tables of numbers and categories. Each row is a record."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from components.core.artifacts.manifest import Doubt
from components.core.errors import InputError, some
from components.core.features.values import Value
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen.feature_records.part import Columns, Kind, Part, RawRecord
from components.example_gen.folder.split_names import split_in, split_named, split_of_file
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.tables import cells, split_columns, table_files
from components.example_gen.tables.table import Row, Table, plain, read_any_table

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "#div/0!", "#value!"}
# Where this share of a column's cells are numbers, the others are faults and not categories.
_MOSTLY = 0.8
_LARGEST_WHOLE = 2**53
# A spreadsheet's last row.
_SUM = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


def is_named_so(path: str) -> bool:
    return suffix_of(path) in (".csv", ".tsv", ".xlsx", ".parquet")


def parts(tree: Tree, any_name: bool) -> list[Part]:
    paths = tree.listed if any_name else filter(is_named_so, tree.documents)
    return [Part(path, {path: tree.listed[path]}) for path in paths]


def of_one_data_set(tree: Tree, parts: list[Part], data: Data) -> list[Part]:
    """Returns a folder's tables, if they are the splits or the numbered parts of one table."""
    names = {re.sub(r"\d+", "", posixpath.basename(part.path).lower()) for part in parts}
    if len(names) > 1 and not all(split_of_file(part.path) for part in parts):
        headers = {frozenset(_open(tree.full(part.path), data).header) for part in parts}
        if len(headers) > 1:
            raise InputError(
                f"{tree.root} has tables with different columns: {some(p.path for p in parts)}. "
                f"Give one as the target, as in {tree.full(parts[0].path)}, or a glob of some."
            )
    return parts


def _open(path: str, data: Data, known: frozenset[str] = frozenset()) -> Table:
    folder, name = posixpath.split(files.absolute(path))
    tree = Tree(folder, data.limits)
    if suffix_of(name) == ".parquet":
        return table_files.of_parquet(tree, name)._replace(unit="row")
    sources = table_files.as_text(tree, name)
    tables = list(filter(None, (read_any_table(path, source) for source in sources)))
    if len(tables) != 1:
        raise InputError(f"{path} holds {len(tables) or 'no'} tables, and should hold one.")
    [table] = tables
    wanted = {plain(name): name for name in (*known, *(t.label for t in data.targets))}
    is_counted = table.header[:2] == ["0", "1"] or table.header[:3] == ["", "0", "1"]
    is_data = any(map(cells.is_number, table.header)) and not is_counted
    if is_data and wanted.keys().isdisjoint(map(plain, table.header)):
        numbered = [f"column_{number}" for number in range(1, table.width + 1)]
        table = Table(path, numbered, [Row(0, table.header), *table.rows])
    header = [wanted.get(plain(name), text.name(name)) for name in table.header]
    if twice := [name for name, times in Counter(header).items() if name and times > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    # A remark or a footer fills one cell, and has none after it.
    rows = [
        r for r in table.rows if len(header) < 3 or any(r.cells[1:]) or cells.is_number(r.cell(0))
    ]
    if rows and _SUM.fullmatch(next(filter(None, rows[-1].cells), "")) and len(rows) > 1:
        rows.pop()
    for row in rows:
        table.check_width(row)
    return Table(path, header, rows)


def _splits(table: Table, data: Data) -> split_columns.SplitColumns:
    """Returns the columns of splits. Among features, `set` or `test` may be just another."""
    columns = split_columns.find(table, data)
    if data.columns.split:
        return columns
    flags = {c: split for c, split in columns.flags.items() if not split_named(table.name(c))}
    named = columns.named
    if named is not None and not any(map(split_in, table.values(named))):
        is_meant = plain(table.name(named)) == "split" and table.name(named) not in data.exclude
        named = named if is_meant and data.targets else None
    return columns._replace(named=named, flags=flags)


def _features(table: Table, data: Data) -> dict[str, int]:
    """Returns the columns by name, without those of splits and pandas' index."""
    splits = _splits(table, data).columns
    is_index = re.compile(r"|Unnamed: \d+|__index_level_\d+__").fullmatch
    return {n: c for c, n in enumerate(table.header) if c not in splits and not is_index(n)}


@dataclass
class _Tally:
    """What the cells of one column hold, in all the tables."""

    numbers: int = 0
    words: int = 0
    first_word: str = ""  # With its place.
    is_whole: bool = True
    is_code: bool = False  # Whether it has leading zeros, as a postal code.

    def add(self, table: Table, column: int) -> None:
        number = cells.number_reader(table, column)
        for row in table.rows:
            cell = row.cell(column)
            if cell.lower() in _MISSING:
                self.is_whole = False
            elif (value := number(row)) is None:
                self.words += 1
                self.first_word = self.first_word or f"{table.place(row)}, has {cell[:40]!r}"
            else:
                self.numbers += 1
                self.is_whole &= value.is_integer() and abs(value) < _LARGEST_WHOLE
                self.is_code |= cell[0] == "0" and cell.isdigit() and len(cell) > 1

    def kind(self, name: str, data: Data) -> Kind:
        tasks = {target.task for target in data.targets if target.label == name}
        if "multi_label" in tasks and (self.words or not self.is_whole):
            return "tags"
        if (spec := data.features.get(name)) and spec.dtype:
            return spec.dtype
        if "regression" in tasks and self.numbers:
            return "float32"
        if self.is_code or self.numbers < _MOSTLY * (self.numbers + self.words):
            return "string"
        if self.words and (tasks or name in (*data.exclude, *data.slices, data.group)):
            return "string"
        if self.words:
            raise InputError(
                f"{self.first_word} under {name}, where other rows have numbers. Mend it, leave "
                f"the column out with data.exclude, or set data.features.{name}.dtype=string."
            )
        return "int64" if self.is_whole else "float32"


@dataclass
class TableSurvey:
    """What a first pass over all the tables finds."""

    kinds: dict[str, Kind] = field(default_factory=dict)
    splits: set[str | None] = field(default_factory=set)
    splits_from: str = ""
    doubts: list[Doubt] = field(default_factory=list)


def survey(root: str, tables: list[Part], data: Data) -> TableSurvey:
    """Settles each column's type for the data set as a whole, so that all records agree."""
    result, tallies = TableSurvey(), dict[str, _Tally]()
    for part in tables:
        table = _open(files.join(root, part.path), data)
        if table.header[:1] == ["column_1"] and table.rows[0].line == 0:
            message = "A table's first row holds numbers, so it is read as data and the columns are"
            result.doubts.append(Doubt.of(f"{message} column_1, column_2 and so on.", [part.path]))
        if _is_unlabelled_test(table, part.path, data):
            message = "A test table lacks the labels, as a competition's does, and is left out."
            result.doubts.append(Doubt.of(message, [part.path]))
            continue
        in_row = _splits(table, data)
        result.splits.update(in_row.split_of(row) or part.split for row in table.rows)
        if in_row.columns:
            result.splits_from = f"the column {some(map(table.name, sorted(in_row.columns)))}"
        for name, column in _features(table, data).items():
            tallies.setdefault(name, _Tally()).add(table, column)
    result.kinds = {name: tally.kind(name, data) for name, tally in tallies.items()}
    return result


def _is_unlabelled_test(table: Table, path: str, data: Data) -> bool:
    labels = [target.label for target in data.targets]
    column = table.column(labels)
    is_test = split_of_file("/".join(path.split("/")[-2:])) == "test"
    return bool(labels) and is_test and (column is None or not any(table.values(column)))


def read(path: str, columns: Columns) -> Iterator[RawRecord]:
    table = _open(path, columns.data, frozenset(columns.kinds))
    if _is_unlabelled_test(table, path, columns.data):
        return
    split_of = _splits(table, columns.data).split_of
    readers = {
        name: _reader(table, column, columns.kinds[name], columns.data)
        for name, column in _features(table, columns.data).items()
        if name in columns.kinds
    }
    varies = {name: columns.kinds[name] == "tags" for name in readers}
    for row in table.rows:
        values = {name: read_cell(row) for name, read_cell in readers.items()}
        features = {name: Value.of(value) for name, value in values.items() if value is not None}
        yield RawRecord(features, varies, split_of(row))


def _reader(table: Table, column: int, kind: Kind, data: Data) -> Callable[[Row], Any]:
    """Returns a reader of a column's cells, which gives None where the feature is missing."""
    name = table.name(column)
    target = next((target for target in data.targets if target.label == name), None)
    needs_value = target or ((spec := data.features.get(name)) and spec.default is not None)
    if kind == "tags":
        separator = target.separator if target else None
        return lambda row: cells.tags_in(row.cell(column), separator) or None
    if kind == "string":
        # An empty cell of an input is a category of its own.
        return lambda row: text.name(row.cell(column)) or (None if needs_value else "")
    read_number = cells.number_reader(table, column)

    def number(row: Row) -> float | int | None:
        cell = row.cell(column)
        if cell.lower() in _MISSING:
            return None if needs_value or kind == "int64" else math.nan
        if (value := read_number(row)) is None:
            raise InputError(f"{table.place(row)}, has {cell[:40]!r} under {name}, not a number.")
        is_whole = kind == "int64" and value.is_integer() and abs(value) < _LARGEST_WHOLE
        return int(value) if is_whole else value

    return number
