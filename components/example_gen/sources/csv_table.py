"""A table with a column of image paths, one of labels, and perhaps one of splits."""

import posixpath

from components.core.artifacts.manifest import NO_CLASS
from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.item import Item, Status
from components.example_gen.sources import label_columns, split_lists
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.split_names import (
    split_in,
    split_named,
    split_of,
    take_from_folders,
)
from components.example_gen.sources.tables import Row, Table, read_table
from components.example_gen.sources.tree import Tree, is_image

SUFFIXES = (".csv", ".tsv")
_PATHS = "path filepath imagepath imgpath filename file imagename image img imageid id".split()
_LABELS = "label class classname category target labels".split()
_SPLITS = "split set subset partition".split()


def _table(tree: Tree, data: Data, path: str) -> Table | None:
    names = [data.columns.path] if data.columns.path else _PATHS
    return read_table(
        tree.full(path),
        tree.read_text(path),
        names,
        lambda cell: is_image(cell) or tree.has_stem(cell),
    )


def _path_column(tree: Tree, table: Table, data: Data) -> int | None:
    if data.columns.path:
        return table.require(data.columns.path, "data.columns.path")
    named = table.column(_PATHS)
    for row in table.rows[:20]:
        holding = [column for column, cell in enumerate(row.cells) if is_image(cell)]
        if holding:
            return named if named in holding else holding[0]
    columns = range(len(table.header)) if table.rows else ()
    stems = (c for c in columns if all(tree.has_stem(row.cell(c)) for row in table.rows[:20]))
    return next(stems, None) if named is None else named


def _candidates(tree: Tree, data: Data) -> list[str]:
    """The tables at the top of the folder whose first rows name images in it."""
    if data.labels:
        return [data.labels]
    tables = []
    for path in tree.listed:
        if "/" in path or not path.lower().endswith(SUFFIXES) or "submission" in path.lower():
            continue
        if path.lower().startswith("loc_"):  # ILSVRC's own.
            continue
        try:
            table = _table(tree, data, path)
            column = _path_column(tree, table, data) if table else None
            names_images = table and any(tree.has_stem(row.cell(column)) for row in table.rows[:20])
        except InputError:
            names_images = False
        tables += [path] if names_images else []
    training = next((path for path in tables if _own_split(path) == "train"), None)
    return [
        p
        for p in tables
        if not training or _own_split(p) != "test" or _is_labelled(tree, data, p, training)
    ]


def fits(tree: Tree, data: Data) -> bool:
    if data.labels:
        # Beside split folders with classes, the table only labels the flat ones.
        return not any(
            split_of(folder) == "train" and not split_in(folder.rpartition("/")[2])
            for folder in tree.folders
        )
    return bool(_candidates(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    paths = _candidates(tree, data)
    splits = list(map(_own_split, paths))
    if not paths:
        raise InputError(
            f"{tree.root} has no table that names its images. Give it with --set data.labels=FILE."
        )
    if len(paths) > 1 and not all(splits):
        raise InputError(
            f"{tree.root} has several tables of images: {some(paths)}. Choose one with "
            f"--set data.labels={paths[0]}."
        )
    listed = [
        item
        for path, split in zip(paths, splits, strict=True)
        for item in items(tree, data, path, split if len(paths) > 1 else None)
    ]
    take_from_folders(listed)
    taken = {item.path for item in listed}
    reason = f"is not in {some(paths)}"
    rest = (tree.item(path, None) for path in tree.images if path not in taken)
    return Listing(listed + [item.set_aside("left_out", reason) for item in rest])


def items(tree: Tree, data: Data, path: str, split: str | None = None) -> list[Item]:
    table = _table(tree, data, path)
    paths = _path_column(tree, table, data) if table else None
    if table is None or paths is None:
        raise InputError(
            f"{tree.full(path)} needs a column of image paths and one of labels. Call them path "
            "and label, or name them with data.columns.path and data.columns.label."
        )
    if table.column(["xmin"]) is not None:
        raise InputError(f"{table.path} has a row per box. Export the boxes as PASCAL VOC XML.")
    named = data.columns.split
    splits = table.require(named, "data.columns.split") if named else table.column(_SPLITS)
    groups = table.column([data.group]) if data.group else None
    labels = _label_column(table, data, taken={paths, splits, groups})
    targets = label_columns.reader(table, data.targets)
    listed = []
    for row in table.rows:
        where = f"{table.path}, line {row.line}"
        if any(row.cells[len(table.header) :]) and table.header:
            raise InputError(f"{where}, has more cells than the header. Quote cells with commas.")
        if not row.cell(paths) or (len([*filter(None, row.cells)]) == 1 and _is_note(tree, row)):
            continue
        in_row = _split(row.cell(splits), where)
        try:
            image = tree.find(row.cell(paths), posixpath.dirname(path), in_row or _own_split(path))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if image is None:
            listed.append(split_lists.missing(row.cell(paths), path, row.line))
            continue
        item = tree.item(image, row.cell(labels) or None, in_row or split)
        item.group = text.name(row.cell(groups)) or None
        item.targets = targets(row) or None
        if labels is None:
            item.label = NO_CLASS
        elif not item.label:
            status: Status = "left_out" if item.source_split == "test" else "quarantined"
            item.set_aside(status, f"has no label in {path}")
        listed.append(item)
    return listed


def _own_split(path: str) -> str | None:
    return split_in(posixpath.splitext(posixpath.basename(path))[0])


def _is_labelled(tree: Tree, data: Data, path: str, training: str) -> bool:
    """A competition's test table lacks a column of the training one: the labels."""
    own, full = (_table(tree, data, name) for name in (path, training))
    labels = [t.label for t in data.targets] or (
        [data.columns.label] if data.columns.label else _LABELS
    )
    if not own or not full or own.column(labels) is not None:
        return True
    return all(own.column([name]) is not None for name in full.header if name)


def _is_note(tree: Tree, row: Row) -> bool:
    """Whether a row with one cell is a remark or a footer."""
    cell = next(filter(None, row.cells))
    return not is_image(cell) and tree.find(cell) is None


def _label_column(table: Table, data: Data, taken: set[int | None]) -> int | None:
    if data.targets:
        classes = (target.label for target in data.targets if target.task == "classification")
        return next((table.require(name, "outputs") for name in classes), None)
    if data.columns.label:
        return table.require(data.columns.label, "data.columns.label")
    if (named := table.column(_LABELS)) is not None:
        return named
    cells = table.header or table.rows[0].cells
    others = [column for column, cell in enumerate(cells) if cell and column not in taken]
    if len(others) != 1:
        raise InputError(
            f"Which column of {table.path} holds the labels? It has {some(cells, 10)}. "
            "Call it label in a header row, or name it with --set data.columns.label=NAME."
        )
    return others[0]


def _split(cell: str, where: str) -> str | None:
    if cell and not split_named(cell):
        raise InputError(
            f"{where}, has the split {cell!r}. Use train, val or test, or leave it empty."
        )
    return split_named(cell)
