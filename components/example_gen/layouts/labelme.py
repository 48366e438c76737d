"""LabelMe's JSON: a file for each image, with its shapes and its flags.

Any shape gives the box around it. Without shapes, the flag that is set labels the image.
"""

import math
from collections.abc import Iterator
from typing import Any

from components.core.errors import UnusableFileError
from components.core.recipe.data import Data
from components.core.storage import documents, text
from components.example_gen import annotations
from components.example_gen.corners import Corners, around, from_centre
from components.example_gen.folder.tree import Tree, once_per_tree, suffix_of
from components.example_gen.item import Annotation
from components.example_gen.layouts import annotated_images
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing

_SAMPLE = 20


def is_labelme(head: str) -> bool:
    return '"shapes"' in head and any(f'"{k}"' in head for k in ("imagePath", "points", "flags"))


@once_per_tree
def _paths(tree: Tree, given: str | None) -> list[str]:
    paths = [p for p in ([given] if given else tree.sidecars) if suffix_of(p) == ".json"]
    sample = paths[:: len(paths) // _SAMPLE + 1]
    return paths if any(is_labelme(text.decode(tree.head(path))) for path in sample) else []


def fits(tree: Tree, data: Data) -> bool:
    return bool(_paths(tree, data.labels))


def read(tree: Tree, data: Data) -> Listing:
    return annotated_images.read_one_each(tree, data, "LabelMe", _paths(tree, data.labels), _images)


def parse(data: bytes, most_boxes: int) -> Annotation:
    """Reads one image's file, for `predict`."""
    try:
        [image] = _images(documents.parse_json(text.decode(data)))
    except annotated_images.FAULTS as error:
        raise UnusableFileError(annotated_images.fault(error, "LabelMe")) from None
    annotations.check_count(len(image.objects), most_boxes)
    return Annotation(image.size, tuple(image.objects))


def _images(about: dict[str, Any]) -> Iterator[AnnotatedImage]:
    objects = [annotated_images.drawn(s["label"], _corners(s)) for s in about["shapes"] or ()]
    flags = (name for name, is_set in (about.get("flags") or {}).items() if is_set)
    objects += [annotated_images.drawn(name) for name in flags if name != "__ignore__"]
    size = annotated_images.size_of(about.get("imageWidth"), about.get("imageHeight"))
    yield AnnotatedImage("", objects, size)


def _corners(shape: dict[str, Any]) -> Corners:
    points = shape["points"]
    if shape.get("shape_type") == "circle":  # Its centre, and a point of its rim.
        (x, y), side = points[0], 2 * math.dist(*points)
        return from_centre(x, y, side, side)
    return around(points)
