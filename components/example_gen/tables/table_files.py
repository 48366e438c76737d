"""Reads a table from any of the files that hold one: text, .xlsx, JSON, JSON Lines and Parquet."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from components.core.errors import InputError
from components.core.storage import documents, files
from components.example_gen.folder.tree import Tree, is_image, once_per_tree, suffix_of
from components.example_gen.tables.table import Row, Table, check_cells, read_list

JSON = (".json", ".jsonl", ".ndjson")
LISTS = (".txt", ".lst")
SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", *JSON, *LISTS)
_CELL_BYTES = 16  # What a cell counts for against the limit, however well it was compressed.


def of_text(tree: Tree, path: str, parse: Callable[[str], Table | None]) -> list[Table]:
    """Returns what `parse` finds in a file as delimited text, or in each sheet of a workbook."""
    if suffix_of(path) == ".xlsx":
        sheets = ((parse(source), floats) for source, floats in _sheets(tree, path))
        return [table._replace(floats=floats) for table, floats in sheets if table]
    source = tree.read_text(path)
    delimiters = r"\t|\.\w{3,4}\"? ?[,;|] ?\S" if suffix_of(path) in LISTS else r"[\t,;|]"
    table = parse(source if re.search(delimiters, source[: 1 << 16]) else _with_tabs(source))
    return [table] if table else []


def _with_tabs(source: str) -> str:
    """Puts tabs between the cells of a list that has spaces there, and perhaps in its names too."""
    rows = {}
    for number, line in read_list(source):
        words = line.split()
        end = next((n for n, word in enumerate(words, 1) if is_image(word)), 1)
        rows[number] = " ".join(words[:end]), words[end:]
    # Columns fill each line below the title alike. Otherwise the rest is a label of several words.
    between = " " if len({len(rest) for _, rest in list(rows.values())[2:]}) > 1 else "\t"
    lines = {number: f"{name}\t{between.join(rest)}" for number, (name, rest) in rows.items()}
    return "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))


def _sheets(tree: Tree, path: str) -> list[tuple[str, frozenset[str]]]:
    import openpyxl

    data, most = io.BytesIO(tree.read(path)), tree.limits.table_bytes
    try:
        if sum(member.file_size for member in zipfile.ZipFile(data).infolist()) > most:
            raise InputError(f"{tree.full(path)} unpacks past data.limits.table_bytes ({most:,}).")
        with warnings.catch_warnings(action="ignore"):  # Of styles and drawings that it skips.
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
            shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return [_as_csv(sheet, most // _CELL_BYTES) for sheet in shown]
    except InputError:
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise almost anything.
        raise InputError(f"{tree.full(path)} can't be read as a workbook: {error}") from error


def _as_csv(sheet: Any, most_cells: int) -> tuple[str, frozenset[str]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the sheet short.
    rows, floats, width, filled = [], set[str](), 0, 0
    for values in sheet.iter_rows(values_only=True):
        rows.append(row := list(map(cell_of, values)))
        floats.update(_floats(values))
        while row and not row[-1]:
            row.pop()
        width, filled = max(width, len(row)), filled + bool(values)
        if max(width, len(values)) * filled > most_cells:
            raise ValueError("its cells pass data.limits.table_bytes.")
    output = io.StringIO()
    padded = (row + [""] * (width - len(row)) if row else [] for row in rows)
    csv.writer(output, delimiter="\t", lineterminator="\n").writerows(padded)
    return output.getvalue(), frozenset(floats)


def _floats(values: Iterable[Any]) -> Iterator[str]:
    """Yields the cells of the numbers that have three decimals."""
    cells = (cell_of(value) for value in values if isinstance(value, float | Decimal))
    return (cell for cell in cells if cell[-4:-3] == ".")


def cell_of(value: Any) -> str:
    """Returns a typed value as a table's cell would hold it."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and (value != value or value.is_integer()):
        return "" if value != value else str(int(value))
    return "" if value is None else str(value).strip()


@once_per_tree
def read_json(tree: Tree, path: str) -> Any:
    return parse_json(tree, path)


def parse_json(tree: Tree, path: str) -> Any:
    """Returns a JSON file's value. JSON Lines give a list."""
    source = tree.read_text(path, "json_bytes")
    try:
        return documents.parse_json(source)
    except ValueError as error:
        if not re.match(r"\s*\{.*\}[ \t]*\n\s*\{", source[: 1 << 20]):
            raise InputError(f"{tree.full(path)} is not valid JSON: {error}.") from None
    values = []
    for number, line in enumerate(source.split("\n"), 1):
        try:
            values += [documents.parse_json(line)] if line.strip() else []
        except ValueError as error:
            raise InputError(f"{tree.full(path)}, line {number}, is not JSON: {error}.") from None
    return values


@contextmanager
def opened_parquet(path: str) -> Iterator[Any]:
    try:
        with files.reading(path) as file:
            yield pq.ParquetFile(file, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) and getattr(error, "filename", path) != path:
            raise
        raise InputError(f"{path} can't be read as Parquet: {error}") from error


def parquet_rows(file: Any, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    # Without threads, for the reason that `storage.parquet` gives.
    for batch in file.iter_batches(256, columns=columns, use_threads=False):
        yield from batch.to_pylist()


def of_parquet(tree: Tree, path: str) -> Table:
    full, most = tree.full(path), tree.limits.table_bytes
    with opened_parquet(full) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # A column of one value takes almost no room, and each of its cells will.
        cells = file.metadata.num_rows * file.metadata.num_columns
        if max(sum(group.total_byte_size for group in groups), _CELL_BYTES * cells) > most:
            raise InputError(f"{full} unpacks past data.limits.table_bytes ({most:,}).")
        return of_objects(full, parquet_rows(file))


def of_objects(path: str, objects: Iterable[Mapping[str, Any]]) -> Table:
    """Makes a table of JSON objects. Hugging Face's `objects` become a row for each box."""
    numbered = [(n, row) for n, entry in enumerate(objects, 1) for row in _by_box(entry)]
    header = list(dict.fromkeys(name for _, row in numbered for name in row))
    check_cells(path, len(numbered), len(header))
    rows = [Row(n, [cell_of(row.get(name)) for name in header]) for n, row in numbered]
    floats = frozenset(_floats(value for _, row in numbered for value in row.values()))
    return Table(path, header, rows, "entry", floats)


def _by_box(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    objects = entry.get("objects")
    if isinstance(objects, list) and all(isinstance(own, dict) for own in objects):
        keys = dict.fromkeys(["bbox", *(name for own in objects for name in own)])
        objects = {name: [own.get(name) for own in objects] for name in keys}
    if not isinstance(objects, dict) or not isinstance(objects.get("bbox"), list):
        return [entry]
    shared = {name: value for name, value in entry.items() if name != "objects"}
    names = (objects.get(key) for key in ("category", "categories", "label", "labels"))
    labels = next((own for own in names if isinstance(own, list)), [])
    areas = objects["area"] if isinstance(objects.get("area"), list) else []
    rows = [
        shared | {"bbox": box, "label": label} | ({"area": area} if areas else {})
        for box, label, area in zip_longest(objects["bbox"], labels, areas)
        if box is not None
    ]
    return [*rows] or [shared]


def of_json(tree: Tree, path: str) -> Table | None:
    """Returns the table in a list of objects, or in a mapping from images to their labels."""
    value = read_json(tree, path)
    if isinstance(value, dict) and [type(own) for own in value.values()] == [list]:
        [value] = value.values()
    if isinstance(value, dict) and value and all(map(tree.has_stem, list(value)[:1])):
        value = [
            {"path": name, **(about if isinstance(about, dict) else {"label": about})}
            for name, about in value.items()
        ]
    is_table = isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    return of_objects(tree.full(path), value) if is_table else None
