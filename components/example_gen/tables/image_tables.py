"""The tables in a data folder that name its images, and the image that each row is about."""

import re
from typing import NamedTuple

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.folder.split_names import split_of_file
from components.example_gen.folder.tree import Tree, is_image, once_per_tree, suffix_of
from components.example_gen.item import Item
from components.example_gen.tables import (
    cells,
    other_columns,
    row_paths,
    split_columns,
    split_lists,
    table_files,
)
from components.example_gen.tables.table import Row, Table, plain, read_table

_PATHS = "path filepath imagepath imgpath filename file imagename image img imageid id".split()
_SAMPLE = 20
# `predict` marks text that a spreadsheet would take for a formula.
_MARKED_AS_TEXT = re.compile(r"'(?=\s*[=+@-])")


class ImageTable(NamedTuple):
    name: str  # Its path in the data folder.
    table: Table
    paths: int  # The column of images.

    @property
    def split(self) -> str | None:
        return split_of_file(self.name)

    @property
    def is_at_top(self) -> bool:
        """Whether it is a CSV at the top of the folder, where a table of labels usually is."""
        return "/" not in self.name and suffix_of(self.name) in (".csv", ".tsv")


def candidates(tree: Tree, data: Data) -> list[ImageTable]:
    """Returns the table of `data.labels`, or else each that has a column for images."""
    return _open_all(tree, data.labels, data.columns.path)


def naming_images(tree: Tree, data: Data) -> list[ImageTable]:
    """Returns the table of `data.labels`, or else each that names images of the folder."""
    return [t for t in candidates(tree, data) if data.labels or t.name in tree.image_tables]


@once_per_tree
def _open_all(tree: Tree, given: str | None, column: str | None) -> list[ImageTable]:
    tables = []
    for path in [given] if given else tree.documents:
        if path.lower().startswith("loc_") or suffix_of(path) == ".xml":  # LOC_ is ILSVRC's own.
            continue
        try:
            table = _open(tree, path, column)
        except InputError as error:
            if given:
                raise
            tree.faults[path] = str(error)
            continue
        tables += [table] if table else []
        if table and names_images(tree, table):
            tree.image_tables.add(path)
    return tables


def _open(tree: Tree, path: str, column: str | None) -> ImageTable | None:
    def is_data(cell: str) -> bool:
        return is_image(cell) or row_paths.names_an_image(tree, cell)

    names = [column] if column else _PATHS
    if suffix_of(path) in table_files.JSON:
        tables = [table_files.of_json(tree, path)]
    elif suffix_of(path) == ".parquet":
        tables = [table_files.of_parquet(tree, path) if _has_no_bytes(tree, path) else None]
    else:
        full = tree.full(path)
        tables = [*table_files.of_text(tree, path, lambda s: read_table(full, s, names, is_data))]
    with_paths = []
    for table in filter(None, tables):
        table = _unmarked(table)
        if (paths := _path_column(tree, table, column)) is not None:
            with_paths.append(ImageTable(path, _without_units(tree, table, paths), paths))
    naming = [table for table in with_paths if names_images(tree, table)]
    if len(naming) > 1:
        raise InputError(
            f"{tree.full(path)} names images on {len(naming)} sheets. Join them into one, with a "
            "split column if they are splits, or hide the others."
        )
    return next(iter(naming or with_paths), None)


def _without_units(tree: Tree, table: Table, paths: int) -> Table:
    """Drops a row of units or types below the header, which names no image."""
    if not table.header or table.unit != "line" or len(table.rows) < 2:
        return table
    first, second = table.rows[:2]
    name = first.cell(paths)
    if is_image(name) or row_paths.names_an_image(tree, name):
        return table
    # A row whose image is gone is like the others: it has numbers where they do, and their words.
    numeric = [first.cell(c) for c, cell in enumerate(second.cells) if cells.is_number(cell)]
    words = ((c, cell) for c, cell in enumerate(first.cells) if cell and not cells.is_number(cell))
    is_like = (
        (numeric and all(not cell or cells.is_number(cell) for cell in numeric))
        or any(cell in table.values(c)[1:] for c, cell in words)
        or (re.search(r"\d", name) and re.search(r"\d", second.cell(paths)))
    )
    return table if is_like else table._replace(rows=table.rows[1:])


def _has_no_bytes(tree: Tree, path: str) -> bool:
    with table_files.opened_parquet(tree.full(path)) as file:
        return not any("binary" in str(column.type) for column in file.schema_arrow)


def _unmarked(table: Table) -> Table:
    if table.header[:1] != ["path"] or "error" not in table.header:
        return table
    rows = [
        Row(row.line, [cell[1:] if _MARKED_AS_TEXT.match(cell) else cell for cell in row.cells])
        for row in table.rows
    ]
    return table._replace(rows=rows)


def _path_column(tree: Tree, table: Table, given: str | None) -> int | None:
    if given:
        return table.require(given, "data.columns.path")
    named, sample = table.column(_PATHS), table.rows[:_SAMPLE]
    for row in sample:
        holding = [column for column, cell in enumerate(row.cells) if is_image(cell)]
        if holding:
            return named if named in holding else holding[0]

    def hits(column: int) -> list[str]:
        cells = (row.cell(column) for row in sample)
        return [cell for cell in cells if row_paths.names_an_image(tree, cell)]

    if named is not None and hits(named):
        return named
    best = max(range(table.width), key=lambda column: len(set(hits(column))), default=None)
    return best if best is not None and 2 * len(hits(best)) > len(sample) else named


def names_images(tree: Tree, candidate: ImageTable) -> bool:
    table, column = candidate.table, candidate.paths
    step = max(len(table.rows) // 1000, 1)
    cells = [row.cell(column) for row in table.rows[:_SAMPLE] + table.rows[::step]]
    names = [cell for cell in cells if row_paths.names_an_image(tree, cell)]
    # Any column of small numbers, such as a log's epochs, would name 1.jpg and 2.jpg.
    is_count = all(re.fullmatch(r"[1-9]\d{0,3}(\.0)?|0", name) for name in names)
    is_named = plain(table.name(column)) in _PATHS
    is_exact = any(map(tree.has_stem, names))
    return bool(names) and (not is_count or is_named or (candidate.is_at_top and is_exact))


def rows_with_items(
    tree: Tree, data: Data, source: ImageTable, split: str | None
) -> list[tuple[Row, Item]]:
    """Returns an item for each row, with its split and group. A missing image's is quarantined."""
    table = source.table
    rows = [row for row in table.rows if _is_about_an_image(tree, source, row)]
    splits = list(map(split_columns.find(table, data).split_of, rows))
    images = row_paths.resolve(
        tree,
        [row.cell(source.paths) for row in rows],
        source.name,
        [own or source.split for own in splits],
        lambda number: table.place(rows[number]),
    )
    groups = table.column([data.group]) if data.group else None
    pairs = []
    for row, image, own in zip(rows, images, splits, strict=True):
        if image is None:
            place = f"{source.name}, {table.unit} {row.line}"
            pairs.append((row, split_lists.missing(row.cell(source.paths), place)))
            continue
        item = tree.item(image, None, own or split)
        item.group = text.name(row.cell(groups)) or None
        pairs.append((row, item))
    other_columns.add_to_items(table, source.paths, pairs, data)
    return pairs


def _is_about_an_image(tree: Tree, source: ImageTable, row: Row) -> bool:
    """Tells a row of data from a remark or a footer."""
    source.table.check_width(row)
    cell = row.cell(source.paths)
    is_remark = sum(map(bool, row.cells)) == 1 or cells.TOTAL.fullmatch(cell)
    return bool(cell) and (not is_remark or is_image(cell) or row_paths.names_an_image(tree, cell))
