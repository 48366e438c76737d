"""CVAT's own XML: shapes and tags on images, or tracks on a video's frames.

A polygon, ellipse, mask or turned box gives the box around it.
"""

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
    folders = {folder.rpartition("/")[2] for folder in tree.folders}

    def named(subset: str, name: str) -> str:
        """A project has a folder for each subset, and their images may have the same names."""
        return f"{subset}/{name}" if subset in folders and subset not in name.split("/") else name

    for image in root.iterfind("image"):
        objects = [
            annotated_images.drawn(shape.attrib["label"], _corners(shape)) for shape in image
        ]
        size = annotated_images.size_of(image.get("width"), image.get("height"))
        subset = image.get("subset", "")
        yield AnnotatedImage(named(subset, image.attrib["name"]), objects, size, split_in(subset))
    # Each task has its own frames, which may have their own size.
    tasks = {task.findtext("id"): task for task in root.iterfind(".//task")}
    frames: dict[tuple[str | None, str, int], list[Drawn]] = defaultdict(list)
    for track in root.iterfind("track"):
        task = tasks.get(track.get("task_id"))
        subset = track.get("subset") or ("" if task is None else task.findtext("subset", ""))
        for shape in track:
            if shape.get("outside") != "1":
                drawn = annotated_images.drawn(track.attrib["label"], _corners(shape))
                frames[track.get("task_id"), subset, int(shape.attrib["frame"])].append(drawn)
    for (task_id, subset, frame), objects in frames.items():
        about = tasks.get(task_id, root)
        sides = (about.findtext(f".//original_size/{side}") for side in ("width", "height"))
        name = named(subset, f"frame_{frame:06}")
        yield AnnotatedImage(name, objects, annotated_images.size_of(*sides), split_in(subset))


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
    return turned(corners, float(shape.get("rotation", 0)))
