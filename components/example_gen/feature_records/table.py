"""CSV, Excel and Parquet tables of numbers and categories. Each row is a record.

A table is read into memory whole. Without a header, its columns are `column_1`, `column_2` and so
on. A column of splits is kept.
"""

import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from components.core.artifacts.manifest import Doubt
from components.core.errors import InputError, some
from components.core.features import notation
from components.core.features.values import Value
from components.core.recipe.data import Data, FeatureSpec
from components.core.storage import files, text
from components.example_gen.feature_records import row_numbers
from components.example_gen.feature_records.columns import (
    MISSING,
    Tally,
    feature_setting,
    is_whole,
    shown_by,
    value_of,
)
from components.example_gen.feature_records.part import Columns, Kind, Part, RawRecord
from components.example_gen.folder.split_names import split_in, split_named, split_of_file
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.tables import cells, split_columns, table_files
from components.example_gen.tables.table import Row, Table, plain, read_any_table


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
    tables = table_files.of_text(tree, name, lambda source: read_any_table(path, source))
    wanted = {plain(name): name for name in (*known, *(t.label for t in data.targets))}
    # A workbook's other sheets may hold notes or totals.
    tables = [own for own in tables if wanted.keys() <= set(map(plain, own.header))] or tables
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {len(tables) or 'no'} tables, and should hold one."
            + " Hide the other sheets." * bool(tables)
        )
    [table] = tables
    is_counted = table.header[:2] == ["0", "1"] or table.header[:3] == ["", "0", "1"]
    is_data = any(map(cells.is_number, table.header)) and not is_counted
    if is_data and wanted.keys().isdisjoint(map(plain, table.header)):
        numbered = [f"column_{number}" for number in range(1, table.width + 1)]
        table = table._replace(header=numbered, rows=[Row(0, table.header), *table.rows])
    header = [wanted.get(plain(name), text.name(name)) for name in table.header]
    if twice := [name for name, times in Counter(header).items() if name and times > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    # A remark or a footer fills one cell, and has none after it.
    rows = [r for r in table.rows if len(header) < 3 or any(r.cells[1:]) or _is_value(r.cell(0))]
    rows = [row for row in rows if row.cells != table.header]  # Joined files repeat it.
    if len(rows) > 1 and _holds_units(rows[0], rows[1]):
        del rows[0]
    if len(rows) > 1 and cells.TOTAL.fullmatch(next(filter(None, rows[-1].cells), "")):
        rows.pop()
    for row in rows:
        table.check_width(row)
    return table._replace(header=header, rows=rows)


def _is_value(cell: str) -> bool:
    return bool(notation.number_in(cell) or notation.date_in(cell))


def _holds_units(first: Row, second: Row) -> bool:
    """Says whether the first row has no values, and its words all stand above values."""
    words = {n: cell for n, cell in enumerate(first.cells) if cell.lower() not in MISSING}
    if not words or any(_is_value(cell.strip("()")) for cell in words.values()):
        return False
    return all(_is_value(second.cell(n)) or cell[0] in "[(" for n, cell in words.items())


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
class TableSurvey:
    """What a first pass over all the tables finds."""

    kinds: dict[str, Kind] = field(default_factory=dict)
    features: dict[str, FeatureSpec] = field(default_factory=dict)  # For the model to keep.
    splits: set[str | None] = field(default_factory=set)
    splits_from: str = ""
    doubts: list[Doubt] = field(default_factory=list)


def survey(root: str, tables: list[Part], data: Data) -> TableSurvey:
    """Settles each column's type for the data set as a whole, so that all records agree."""
    labels = {target.label for target in data.targets}
    result, tallies = TableSurvey(), dict[str, Tally]()
    texts: dict[str, list[str]] = {}  # The cells of the labels, and of what may number the rows.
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
            tallies.setdefault(name, Tally()).add(table, column)
            own = table.values(column)
            if name in labels or (len(set(own)) == len(own) and all(map(str.isdecimal, own))):
                texts.setdefault(name, []).extend(own)
    marks = {mark for tally in tallies.values() for mark in tally.shown_marks}
    result.features = dict(data.features)
    for name, tally in tallies.items():
        result.kinds[name], spec, doubts = tally.settle(name, data, marks)
        result.doubts += doubts
        if spec != FeatureSpec():
            result.features[name] = spec
    result.doubts += _row_number_doubts(texts, result, data, [part.path for part in tables])
    return result


def _row_number_doubts(
    texts: dict[str, list[str]], settled: TableSurvey, data: Data, paths: list[str]
) -> Iterator[Doubt]:
    labels: dict[str, list[Any]] = {t.label: texts.get(t.label, []) for t in data.targets}
    for target in (t for t in data.targets if t.task == "regression"):
        mark = settled.features.get(target.label, FeatureSpec()).decimal or "point"
        numbers = map(notation.number_in, texts.get(target.label, []))
        labels[target.label] = [number.value(mark) if number else math.nan for number in numbers]
    # A column that the recipe names, or that a function may drop, is there on purpose.
    for name in [] if data.inputs or data.map else sorted(texts.keys() - labels.keys()):
        if name in (*data.exclude, *data.features) or settled.kinds[name] != "int64":
            continue
        counted = list(map(int, texts[name]))
        for label, values in labels.items():
            is_key = len(set(counted)) == len(counted) == len(values)
            if is_key and row_numbers.gives_away(name, counted, values):
                yield Doubt.of(
                    f"The column {name} numbers the rows, and their order follows {label}. A model "
                    "would score well by that number, and fail on new rows.",
                    paths,
                    {
                        "a model without it": f"data.exclude={json.dumps([*data.exclude, name])}",
                        "a model that takes it": feature_setting(name, "dtype", "int64"),
                    },
                )
                break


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
        for column, name in enumerate(table.header)
        if name in columns.kinds
    }
    varies = {name: columns.kinds[name] == "tags" for name in readers}
    for row in table.rows:
        try:
            values = {name: read_cell(row) for name, read_cell in readers.items()}
        except InputError as error:
            yield RawRecord({}, varies, fault=str(error))
            continue
        features = {name: Value.of(value) for name, value in values.items() if value is not None}
        yield RawRecord(features, varies, split_of(row))


def _reader(table: Table, column: int, kind: Kind, data: Data) -> Callable[[Row], Any]:
    """Returns a reader of a column's cells, which gives None where the feature is missing."""
    name = table.name(column)
    target = next((target for target in data.targets if target.label == name), None)
    spec = data.features.get(name, FeatureSpec())
    needs_value = target or spec.default is not None
    if kind == "tags":
        separator = target.separator if target else None
        return lambda row: cells.tags_in(row.cell(column), separator) or None
    if kind == "string":
        # An empty cell of an input is a category of its own.
        return lambda row: text.name(row.cell(column)) or (None if needs_value else "")
    shown = shown_by(set(table.values(column)), spec, table.floats)

    def number(row: Row) -> float | int | None:
        cell = row.cell(column)
        if cell.lower() in MISSING:
            return spec.empty if needs_value or kind == "int64" else math.nan
        try:
            value = value_of(cell, spec, cell in table.floats, shown)
        except ValueError as error:
            place = table.place(row)
            raise InputError(f"{place}, has {cell[:40]!r} under {name}, {error}.") from None
        return int(value) if kind == "int64" and is_whole(value) else value

    return number
