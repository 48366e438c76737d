"""Parquet files that hold the images themselves, as Hugging Face's data sets do.

A column `objects` gives boxes.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import documents, records, text
from components.example_gen.folder import unpacking
from components.example_gen.folder.split_names import split_of_file
from components.example_gen.folder.tree import Tree, once_per_tree, suffix_of
from components.example_gen.item import Item
from components.example_gen.layouts import box_table
from components.example_gen.listing import Listing, RecordKeys
from components.example_gen.tables import (
    box_columns,
    label_columns,
    other_columns,
    split_columns,
    table_files,
)
from components.example_gen.tables.image_tables import ImageTable

_IMAGE = "image"
_RECORDS = "images.tfrecord"


def _image_columns(schema: Any) -> list[str]:
    return [
        column.name
        for column in schema
        if (pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or ("binary" in str(column.type) and column.name.lower().startswith(("image", "img")))
    ]


@once_per_tree
def _paths(tree: Tree, given: str | None) -> list[str]:
    """Returns all the Parquet files, if one of them holds images."""
    paths = [p for p in ([given] if given else tree.documents) if suffix_of(p) == ".parquet"]
    for path in paths[:3]:
        try:
            with table_files.opened_parquet(tree.full(path)) as file:
                if _image_columns(file.schema_arrow):
                    return paths
        except InputError as error:
            tree.faults[path] = str(error)
    return []


def fits(tree: Tree, data: Data) -> bool:
    return bool(_paths(tree, data.labels))


def read(tree: Tree, data: Data) -> Listing:
    paths = _paths(tree, data.labels)
    if not paths:
        raise InputError(f"{tree.root} has no Parquet file with a column of images.")
    splits = {path: split_of_file(path) for path in paths}
    listing = Listing([], record_keys=RecordKeys(_IMAGE, "", ()), label_files=paths)
    listing.root = str(unpacking.cache_folder("unpacked"))
    opened = {path: _open(tree, path, data) for path in paths}
    if not data.targets:
        data = box_table.with_bbox_form(listing, [source for source, _ in opened.values()], data)
    for path, (source, images) in opened.items():
        table, own = source.table, splits[path] if len(set(splits.values())) > 1 else None
        groups = table.column([data.group]) if data.group else None
        in_row, rows = split_columns.find(table, data), []
        for row in table.rows:
            record, size = images[row.line - 1]
            item = Item(f"{path}#{row.line - 1}", size, tree.info(path).modified_ns, record=record)
            item.source_split = in_row.split_of(row) or own
            item.group = text.name(row.cell(groups)) or None
            rows.append((row, item))
        other_columns.add_to_items(table, source.paths, rows, data)
        if box_columns.find(table, data) and not data.targets:
            listing.cuts_boxes, listing.one_class_per_image = True, False
            listing.items += box_table.items(source, rows, data)
        else:
            listing.items += label_columns.label_rows(
                listing, path, table, source.paths, rows, data
            )
    listing.split_files = paths * any(item.source_split for item in listing.items)
    return listing


def _open(
    tree: Tree, path: str, data: Data
) -> tuple[ImageTable, list[tuple[tuple[str, int], int]]]:
    """Returns a file's other columns as a table, and the record and the size of each image."""
    full = tree.full(path)
    with table_files.opened_parquet(full) as file:
        columns = _image_columns(file.schema_arrow)
        column = data.columns.path or (columns[0] if len(columns) == 1 else _IMAGE)
        if column not in columns:
            raise InputError(
                f"{full} has images in {some(columns) or 'no column'}, and not in {column}. Name "
                "their column with data.columns.path."
            )
        features = _features(file.schema_arrow)
        others = [name for name in file.schema_arrow.names if name not in columns]
        rows = table_files.parquet_rows(file, others) if others else ()
        named = ({column: "", **_with_class_names(row, features)} for row in rows)
        table = table_files.of_objects(full, named)
    if not others:
        raise InputError(f"{full} has images, and no column of labels.")
    # Parquet is read a group of rows at a time, and ExampleGen reads images in any order.
    stored = unpacking.unpacked(full, partial(_unpack, full, columns)) / f"{columns.index(column)}"
    offsets = [*records.offsets(str(stored / _RECORDS)), (stored / _RECORDS).stat().st_size]
    name = str(stored.relative_to(unpacking.cache_folder("unpacked")) / _RECORDS)
    images = [((name, start), end - start) for start, end in pairwise(offsets)]
    return ImageTable(path, table, 0), images


def _unpack(path: str, columns: list[str], folder: Path) -> None:
    def serialized(file: Any, column: str) -> Iterator[bytes]:
        for row in table_files.parquet_rows(file, [column]):
            image = row[column]["bytes"] if isinstance(row[column], dict) else row[column]
            yield records.serialize({_IMAGE: [image or b""]})

    with table_files.opened_parquet(path) as file:
        for number, column in enumerate(columns):
            records.write(str(folder / str(number) / _RECORDS), serialized(file, column))


def _features(schema: Any) -> Any:
    try:
        return documents.parse_json((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (LookupError, ValueError, TypeError):
        return {}


def _with_class_names(value: Any, feature: Any) -> Any:
    """Replaces class numbers by the names in Hugging Face's description of the columns."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict):
        return value
    if feature.get("_type") in ("Sequence", "List", "LargeList"):
        return _with_class_names(value, feature.get("feature"))
    if isinstance(value, list):
        return [_with_class_names(part, feature) for part in value]
    if isinstance(value, dict):
        return {name: _with_class_names(own, feature.get(name)) for name, own in value.items()}
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        names = feature.get("names") or ()
        return None if value < 0 else names[value] if value < len(names) else value
    return value
