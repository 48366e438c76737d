"""What the formats that describe many images in one file share: from their entries to a listing."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from components.core.artifacts.manifest import NO_CLASS
from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.item import FRACTIONS, Annotation, Drawn, Item
from components.example_gen.sources import label_files, row_paths, split_lists
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.split_names import split_of_file
from components.example_gen.sources.tree import Tree

Corners = tuple[float, float, float, float]

# As `data.format`, where boxes are read for `predict` and so need no labels.
ANY_LABEL = "boxes"
# Boxes whose numbers all stay below this are in fractions of the image.
_LARGEST_FRACTION = 1.5


class Scene(NamedTuple):
    """An image's name and its objects. An object with no corners labels the whole image."""

    name: str
    objects: Sequence[Drawn]
    size: tuple[float, float] | None = None
    split: str | None = None


def drawn(name: Any, corners: Corners | None = None) -> Drawn:
    if corners and not math.isfinite(sum(corners)):
        raise ValueError(f"a box of {name} has the corners {corners}")
    return Drawn("" if name is None else text.name(str(name)), corners)


def size_of(width: Any, height: Any) -> tuple[float, float] | None:
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 and math.isfinite(sum(size)) else None


def of_corners(x0: float, y0: float, x1: float, y1: float) -> Corners:
    return x0, y0, x1, y1


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(points: Iterable[Sequence[Any]]) -> Corners:
    """Returns the box around a polygon."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def turned(corners: Corners, degrees: float, centre: complex) -> Corners:
    """Returns the box around one that is turned clockwise about `centre`."""
    if not degrees:
        return corners
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = [centre + (complex(x, y) - centre) * turn for x in corners[::2] for y in corners[1::2]]
    return around((point.real, point.imag) for point in points)


def read(
    tree: Tree,
    data: Data,
    name: str,
    paths: list[str],
    scenes_in: Callable[[Tree, str], Iterable[Scene]],
    is_usual: Callable[[str], bool] = lambda _: False,
) -> Listing:
    """Returns the listing of the files at `paths`, which are in the format called `name`."""
    if not paths:
        raise InputError(f"{tree.root} has no {name} file. Give it with --set data.labels=FILE.")
    chosen = label_files.choose(tree, paths, is_usual)
    by_file = {}
    for path, split in chosen.items():
        try:
            by_file[path] = _items(tree, path, list(scenes_in(tree, path)), split)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{tree.full(path)} can't be read as {name}: {fault}.") from None
    items = [item for own in by_file.values() for item in own if item.listed_annotation]
    cuts_boxes = not data.targets and any(o.corners for item in items for o in _objects(item))
    listing = Listing([], cuts_boxes, one_class_per_image=not cuts_boxes)
    for item in () if cuts_boxes else items:
        _label_whole(item, data, name)
    return label_files.finish(tree, listing, chosen, by_file)


def _objects(item: Item) -> tuple[Drawn, ...]:
    return item.listed_annotation.objects if item.listed_annotation else ()


def _items(tree: Tree, path: str, scenes: list[Scene], split: str | None) -> list[Item]:
    own = split_of_file(path)
    names, splits = [scene.name for scene in scenes], [scene.split or own for scene in scenes]
    images = row_paths.resolve(tree, names, path, splits, lambda _: tree.full(path))
    items = []
    for scene, image in zip(scenes, images, strict=True):
        if image is None:
            items.append(split_lists.missing(scene.name, path))
            continue
        items.append(item := tree.item(image, None, scene.split or split))
        item.listed_annotation = Annotation(scene.size, tuple(scene.objects))
    return joined(items)


def joined(items: list[Item]) -> list[Item]:
    """Returns one item for each image, with the objects of all its entries."""
    by_image: dict[tuple[str, str | None], Item] = {}
    objects: dict[tuple[str, str | None], list[Drawn]] = {}
    for item in items:
        place = item.path, item.source_split
        if place not in by_image or (item.listed_annotation and by_image[place].label):
            by_image[place] = item
        objects.setdefault(place, []).extend(_objects(item))
    corners = (o.corners for own in objects.values() for o in own if o.corners)
    are_fractions = all(max(own) < _LARGEST_FRACTION for own in corners)
    for place, item in by_image.items():
        if item.listed_annotation:
            size = FRACTIONS if are_fractions else item.listed_annotation.size
            item.listed_annotation = Annotation(size, tuple(objects[place]))
    return list(by_image.values())


def _label_whole(item: Item, data: Data, format_name: str) -> None:
    names = sorted({entry.name for entry in _objects(item)} - {""})
    item.listed_annotation = None
    if len(data.targets) > 1 or any(target.task == "regression" for target in data.targets):
        raise InputError(f"outputs: {format_name} gives one output, of classes or of tags.")
    if data.targets:
        item.targets = {data.targets[0].label: names}
    if data.targets and data.targets[0].task == "multi_label":
        item.label = NO_CLASS
    elif len(names) == 1:
        item.label = names[0]
    elif names:
        reason = f"has the labels {some(names)}; --set outputs.tags=multi_label learns them as tags"
        item.set_aside("quarantined", reason)
    else:
        item.set_aside("left_out", "has no label")
