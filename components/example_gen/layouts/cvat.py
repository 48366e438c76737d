"""CVAT's own XML: shapes and tags on images, or tracks on a video's frames."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from components.core.errors import InputError, UnusableFileError
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen import annotations
from components.example_gen.corners import (
    Corners,
    around,
    from_centre,
    from_corner,
    of_corners,
    turned,
)
from components.example_gen.folder.split_names import split_in
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.item import Drawn
from components.example_gen.layouts import annotated_images
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing

# How many XML files are looked at. A folder with more has one for each image.
_MOST_FILES = 1000


def is_cvat(head: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", head))


def _paths(tree: Tree, data: Data) -> list[str]:
    paths = [
        p for p in ([data.labels] if data.labels else tree.documents) if suffix_of(p) == ".xml"
    ]
    return [path for path in paths[:_MOST_FILES] if is_cvat(text.decode(tree.head(path, 2048)))]


def fits(tree: Tree, data: Data) -> bool:
    return bool(_paths(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    return annotated_images.read(tree, data, "CVAT XML", _paths(tree, data), _images)


def _images(tree: Tree, path: str) -> Iterator[AnnotatedImage]:
    try:
        root = annotations.parse_xml(tree.read_text(path))
    except UnusableFileError as error:
        raise InputError(f"{tree.full(path)} {error}.") from None
    for image in root.iterfind("image"):
        objects = [
            annotated_images.drawn(shape.attrib["label"], _corners(shape)) for shape in image
        ]
        size = annotated_images.size_of(image.get("width"), image.get("height"))
        yield AnnotatedImage(image.attrib["name"], objects, size, split_in(image.get("subset", "")))
    frames: dict[int, list[Drawn]] = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track:
            if shape.get("outside") != "1":
                drawn = annotated_images.drawn(track.attrib["label"], _corners(shape))
                frames[int(shape.attrib["frame"])].append(drawn)
    size = annotated_images.size_of(
        *(root.findtext(f".//original_size/{s}") for s in ("width", "height"))
    )
    yield from (
        AnnotatedImage(f"frame_{frame:06}", own, size) for frame, own in sorted(frames.items())
    )


def _corners(shape: Element) -> Corners | None:
    def numbers(names: str) -> list[float]:
        return [float(shape.attrib[name].replace(",", ".")) for name in names.split()]

    if shape.tag in ("polygon", "polyline", "points"):
        return around(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        return from_corner(*numbers("left top width height"))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx cy rx ry")
        corners = from_centre(x, y, 2 * across, 2 * down)
    elif shape.tag == "box":
        corners = of_corners(*numbers("xtl ytl xbr ybr"))
    else:
        return None
    centre = complex(sum(corners[::2]), sum(corners[1::2])) / 2
    return turned(corners, float(shape.get("rotation", 0)), centre)
