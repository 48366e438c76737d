"""A table with a column of image paths, one of labels, and perhaps one of splits.

There may be a table for each split, as Kaggle, Hugging Face's imagefolder, Roboflow and `predict
--csv` write them. The labels may be one-hot columns. Tags may be a row each, a column of 0 and 1
each, or share a cell.
"""

import re
import shlex
from collections import Counter

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen import choices
from components.example_gen.folder.split_names import HELD_OUT, split_in, split_of, split_of_file
from components.example_gen.folder.tree import Tree, stem_of, suffix_of
from components.example_gen.item import Item
from components.example_gen.layouts import label_files
from components.example_gen.listing import Listing
from components.example_gen.tables import cells, image_tables, label_columns
from components.example_gen.tables.image_tables import ImageTable
from components.example_gen.tables.table import plain
from components.example_gen.tables.table_files import LISTS


def with_labels(tree: Tree, data: Data) -> list[ImageTable]:
    """Returns the tables that label images, and not those that only list them."""
    tables = image_tables.naming_images(tree, data)
    if data.labels:
        return tables
    tables = [source for source in tables if _has_labels(source, data)]
    training = next((t for t in tables if t.split == "train"), None)
    return [
        source
        for source in tables
        if not training or source.split != "test" or _is_like(source, training, data)
    ]


def _has_labels(source: ImageTable, data: Data) -> bool:
    table = source.table
    try:
        others = label_columns.candidates(table, source.paths, data)
        is_named = table.column([*label_columns.NAMES, *(t.label for t in data.targets)])
    except InputError:
        return True  # Reading it says what is wrong.
    if suffix_of(source.name) in LISTS and not table.header:
        # Numbers in a split's list are for the filelist layout, and some lists flag the splits.
        is_list = source.split or re.search("split|partition", stem_of(source.name).lower())
        words = [c for c in others if not cells.is_number(table.rows[0].cell(c))]
        others = words if is_list or len(others) > 1 else others
    if source.is_at_top or is_named is not None:
        return bool(others)
    # Elsewhere, a column of captions, sizes or checksums doesn't make a table of labels.
    return any(label_columns.holds_classes(table, column) for column in others)


def _is_like(test: ImageTable, training: ImageTable, data: Data) -> bool:
    """A competition's test table lacks a column of the training one: the labels."""
    given = [data.columns.label] if data.columns.label else label_columns.NAMES
    if test.table.column([t.label for t in data.targets] or given) is not None:
        return True
    return all(test.table.column([name]) is not None for name in training.table.header if name)


def only_for_flat_splits(tree: Tree, data: Data) -> bool:
    """Says whether train has class folders, and tables label only the images of val or test."""
    has_classes = any(
        split_of(folder) == "train" and not split_in(folder.rpartition("/")[2])
        for folder in tree.folders
    )
    if data.labels or not has_classes:
        return has_classes and not data.targets
    return all(table.split in HELD_OUT for table in with_labels(tree, data))


def fits(tree: Tree, data: Data) -> bool:
    return bool(with_labels(tree, data)) and not only_for_flat_splits(tree, data)


def choose(tree: Tree, tables: list[ImageTable]) -> list[tuple[ImageTable, str | None]]:
    """Returns the tables to read, each with the split that its name gives."""
    by_name = {source.name: source for source in tables}
    chosen = label_files.choose(tree, list(by_name), lambda name: by_name[name].is_at_top)
    return [(by_name[name], split) for name, split in chosen.items()]


def no_table(tree: Tree, data: Data) -> InputError:
    if data.labels:
        return InputError(
            f"{tree.full(data.labels)} needs a column of image paths and one of labels. Call them "
            "path and label, or name them with data.columns.path and data.columns.label."
        )
    return InputError(
        f"{tree.root} has no table that labels its images. Give it with --set data.labels=FILE."
    )


def read(tree: Tree, data: Data) -> Listing:
    chosen = choose(tree, with_labels(tree, data))
    if not chosen:
        raise no_table(tree, data)
    listing = Listing([])
    by_table = {s.name: items(tree, data, listing, s, split) for s, split in chosen}
    label_columns.unify_numbers([item for own in by_table.values() for item in own])
    label_files.join(tree, listing, {s.name: split for s, split in chosen}, by_table)
    # A competition's test table is understood: it has no labels to give.
    labelled = {source.name for source in with_labels(tree, data)}
    names = (source.name for source in image_tables.naming_images(tree, data))
    listing.other_files = [n for n in names if n not in labelled and split_of_file(n) == "test"]
    if not data.targets:
        _ask_about_tags(
            listing, data, _column_name(chosen[0][0], data) or listing.guessed_column or "tags"
        )
    return listing


def items(
    tree: Tree, data: Data, listing: Listing, source: ImageTable, split: str | None = None
) -> list[Item]:
    """Returns a table's labelled items. What is in doubt about them goes into the listing."""
    corners = [name for name in map(plain, source.table.header) if re.search("[xy]m(in|ax)", name)]
    is_part = len(corners) == 3 or ("xmin" in corners and len(corners) < 4)
    if is_part and not data.targets and data.columns.box is None:
        raise InputError(
            f"{source.table.path} has a row per box, and lacks one of xmin, ymin, xmax and ymax. "
            "Name a box's columns with data.columns.box."
        )
    rows = image_tables.rows_with_items(tree, data, source, split)
    return label_columns.label_rows(listing, source.name, source.table, source.paths, rows, data)


def _column_name(source: ImageTable, data: Data) -> str:
    column = label_columns.named_column(source.table, data)
    return "" if column is None else source.table.name(column)


def _ask_about_tags(listing: Listing, data: Data, column: str) -> None:
    """Asks where what is read as one class for each image looks like tags."""
    tags = {"task": "multi_label", "label": column}
    used = listing.used
    labels = {item.label or "" for item in used}
    separator = cells.tag_separator(labels)
    lists = set(filter(cells.LIST.fullmatch, labels))
    examples = lists or {label for label in labels if separator and separator in label}
    if examples and examples.isdisjoint(data.rename):
        example = min(examples)
        listing.ask(
            f"Labels such as {example!r} may be several tags, or one class.",
            listing.label_files,
            {"outputs.tags": tags | ({"separator": " "} if separator == " " and not lists else {})},
            {"data.rename": {example: example}},
        )
    times = Counter(path for path, _ in {(item.path, item.label) for item in used})
    listing.warn(
        "Some images have several labels, and so can't be used. To learn tags, give "
        f"--set {shlex.quote(choices.written('outputs.tags', tags))}.",
        sorted(path for path, number in times.items() if number > 1),
    )
