"""Apple's Create ML JSON: a list of images, with boxes given by their centres.

It may be one file, or one for each image.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen.corners import from_centre
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.layouts import annotated_images, label_files
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing
from components.example_gen.tables import table_files


def _objects(entry: dict[str, Any]) -> Any:
    return entry.get("annotations") or entry.get("annotation") or []


def _is_createml(value: Any) -> bool:
    entries = (e for e in value if isinstance(e, dict)) if isinstance(value, list) else ()
    lists = (own for entry in entries if isinstance(own := _objects(entry), list))
    first = next((objects[0] for objects in lists if objects), None)
    return isinstance(first, dict) and "coordinates" in first


def _sidecars(tree: Tree, data: Data) -> list[str]:
    """Returns the files that LabelImg writes in this format, one for each image."""
    paths = [] if data.labels else [p for p in tree.sidecars if suffix_of(p) == ".json"]
    with suppress(InputError):
        if any(_is_createml(table_files.read_json(tree, path)) for path in paths[:20]):
            return paths
    return []


def fits(tree: Tree, data: Data) -> bool:
    return bool(label_files.json_files(tree, data, _is_createml) or _sidecars(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    paths = label_files.json_files(tree, data, _is_createml)
    if paths or not (sidecars := _sidecars(tree, data)):
        return annotated_images.read(
            tree, data, "Create ML", paths, lambda *file: _images(table_files.read_json(*file))
        )
    return annotated_images.read_one_each(tree, data, "Create ML", sidecars, _images)


def _images(entries: Any) -> Iterator[AnnotatedImage]:
    for entry in entries:
        objects = []
        for about in _objects(entry):
            box = (float(about["coordinates"][name]) for name in ("x", "y", "width", "height"))
            objects.append(annotated_images.drawn(about.get("label"), from_centre(*box)))
        yield AnnotatedImage(
            entry.get("imagefilename") or entry.get("imageFilename") or entry["image"], objects
        )
