"""The VGG Image Annotator's exports and projects, of versions 1 and 2, as JSON or CSV.

`data.columns.label` chooses among attributes. With none, each region is an `object`.
"""

import math
from collections.abc import Iterator
from typing import Any

from components.core.errors import InputError, nearest, some
from components.core.recipe.data import Data
from components.core.storage import documents
from components.example_gen.corners import Corners, around, from_centre, from_corner
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.layouts import annotated_images, label_files
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing, QuestionError
from components.example_gen.tables import image_tables, label_columns, table_files
from components.example_gen.tables.table import plain

_SHAPE = plain("region_shape_attributes")
_UNNAMED = "object"  # The class of regions in a project that has no attributes.


def _files_in(value: Any) -> list[dict[str, Any]]:
    value = value.get("_via_img_metadata", value) if isinstance(value, dict) else value
    entries = list(value.values()) if isinstance(value, dict) else value
    first = entries[0] if isinstance(entries, list) and entries else None
    return entries if isinstance(first, dict) and {"filename", "regions"} <= first.keys() else []


def _tables(tree: Tree, data: Data) -> dict[str, image_tables.ImageTable]:
    tables = image_tables.naming_images(tree, data)
    return {source.name: source for source in tables if _SHAPE in map(plain, source.table.header)}


def _paths(tree: Tree, data: Data) -> list[str]:
    return label_files.json_files(tree, data, _files_in) or list(_tables(tree, data))


def fits(tree: Tree, data: Data) -> bool:
    return bool(_paths(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    def images_in(tree: Tree, path: str) -> Iterator[AnnotatedImage]:
        entries = _entries(tree, data, path)
        attribute = _attribute(tree, data, path, entries)
        # A region that was given no class still shows that the image is no background.
        unnamed = [None] * (not any(attribute in (e.get("file_attributes") or ()) for e in entries))
        for entry in entries:
            objects = [
                annotated_images.drawn(name, corners)
                for about, corners in _described(entry)
                for name in _names(about, attribute, corners) or (unnamed if corners else [])
            ]
            yield AnnotatedImage(entry["filename"], objects)

    return annotated_images.read(tree, data, "VIA", _paths(tree, data), images_in)


def _entries(tree: Tree, data: Data, path: str) -> list[dict[str, Any]]:
    if suffix_of(path) in table_files.JSON:
        return _files_in(table_files.read_json(tree, path))
    source, entries = _tables(tree, data)[path], []
    for row in source.table.rows:
        names = _SHAPE, "region_attributes", "file_attributes"
        cells = (row.cell(source.table.column([name])) or "{}" for name in names)
        try:
            shape, region, whole = map(documents.parse_json, cells)
        except ValueError:
            raise InputError(
                f"{source.table.place(row)}, has attributes that aren't JSON."
            ) from None
        regions = [{"shape_attributes": shape, "region_attributes": region}] if shape else []
        entries.append(
            {"filename": row.cell(source.paths), "regions": regions, "file_attributes": whole}
        )
    return entries


def _described(entry: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Corners | None]]:
    """Yields the attributes of the whole image, and those of each region with its box."""
    yield entry.get("file_attributes") or {}, None
    regions = entry["regions"] or ()
    for region in regions.values() if isinstance(regions, dict) else regions:
        yield region.get("region_attributes") or {}, _corners(region["shape_attributes"])


def _attribute(tree: Tree, data: Data, path: str, entries: list[dict[str, Any]]) -> str:
    """Returns the attribute that holds the classes. Those of regions outrank the images' own."""
    filled = {
        name: bool(corners)
        for entry in entries
        for about, corners in _described(entry)
        for name, value in about.items()
        if value not in ("", {}, None)
    }
    if given := data.columns.label:
        if filled and given not in filled:
            hint = nearest(given, filled)
            raise InputError(f"data.columns.label: {tree.full(path)} has no {given}. {hint}")
        return given
    names = [name for name, is_region in filled.items() if is_region] or list(filled)
    names = [name for name in names if plain(name) in label_columns.NAMES] or names
    if len(names) > 1 and data.format != annotated_images.ANY_LABEL:
        message = (
            f"Which attribute in {tree.full(path)} holds the labels? It has {some(names, 10)}."
        )
        raise QuestionError(message, [path], *({"data.columns.label": name} for name in names))
    return next(iter(names), "")


def _names(about: dict[str, Any], attribute: str, corners: Corners | None) -> list[Any]:
    value = about.get(attribute) if attribute else corners and _UNNAMED
    if isinstance(value, dict):  # Check boxes.
        return [name for name, is_set in value.items() if is_set]
    return [] if value in ("", None) else [value]


def _corners(shape: dict[str, Any]) -> Corners:
    if "all_points_x" in shape:
        return around(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    if "width" in shape:
        return from_corner(*(float(shape[name]) for name in ("x", "y", "width", "height")))
    across, down = (float(shape.get(name, shape.get("r", 0))) for name in ("rx", "ry"))
    cos, sin = math.cos(turn := float(shape.get("theta") or 0)), math.sin(turn)
    sides = 2 * math.hypot(across * cos, down * sin), 2 * math.hypot(across * sin, down * cos)
    return from_centre(float(shape["cx"]), float(shape["cy"]), *sides)
