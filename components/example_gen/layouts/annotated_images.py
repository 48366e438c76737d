"""Makes the listing for any layout that describes many images in one file, as COCO does."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from components.core.artifacts.manifest import NO_CLASS, UNLABELLED
from components.core.errors import InputError, count, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.corners import Corners
from components.example_gen.folder.split_names import split_of_file, take_from_folders
from components.example_gen.folder.tree import Tree
from components.example_gen.item import FRACTIONS, Annotation, Drawn, Item
from components.example_gen.layouts import label_files, sidecars
from components.example_gen.listing import Listing
from components.example_gen.tables import row_paths, split_lists, table_files

# As `data.format`, where boxes are read for `predict` and so need no labels.
ANY_LABEL = "boxes"
# Boxes whose numbers all stay below this are in fractions of the image.
_LARGEST_FRACTION = 1.5
# What an entry of another shape than the format's raises.
FAULTS = LookupError, TypeError, ValueError, AttributeError, OverflowError


class AnnotatedImage(NamedTuple):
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


def read(
    tree: Tree,
    data: Data,
    name: str,
    paths: list[str],
    images_in: Callable[[Tree, str], Iterable[AnnotatedImage]],
    is_usual: Callable[[str], bool] = lambda _: False,
) -> Listing:
    """Returns the listing of the files at `paths`, which are in the format called `name`."""
    if not paths:
        raise InputError(f"{tree.root} has no {name} file. Give it with --set data.labels=FILE.")
    chosen = label_files.choose(tree, paths, is_usual)
    by_file = {}
    for path, split in chosen.items():
        try:
            by_file[path] = _items(tree, path, list(images_in(tree, path)), split)
        except FAULTS as error:
            raise InputError(f"{tree.full(path)} {fault(error, name)}.") from None
    listing = _listing_for([item for own in by_file.values() for item in own], data, name)
    return label_files.join(tree, listing, chosen, by_file)


def read_one_each(
    tree: Tree,
    data: Data,
    name: str,
    paths: list[str],
    images_in: Callable[[Any], Iterable[AnnotatedImage]],
) -> Listing:
    """Returns the listing of JSON files that are each named for their image, as VOC's XML is."""
    if not (pairs := sidecars.pair(tree, paths)):
        raise InputError(f"{tree.root} has no {name} file that is named as one of its images.")
    items = []
    for image, path in pairs.items():
        items.append(item := tree.item(image, None))
        try:
            # It isn't remembered, since it may hold a copy of its image.
            [entry] = images_in(table_files.parse_json(tree, path))
            item.listed_annotation = Annotation(entry.size, tuple(entry.objects))
        except InputError as error:
            item.set_aside("quarantined", f"has an annotation that can't be used: {error}")
        except FAULTS as error:
            item.set_aside("quarantined", f"its annotation {path} {fault(error, name)}")
    listing = _listing_for(items := joined(items), data, name)
    listing.label_files = sorted(pairs.values())
    listing.labelled_by = count(len(pairs), f"{name} file")
    # In a layout of boxes, an image with no file may be the background.
    rest = tree.left_out(items, f"has no {name} file")
    listing.items = items + [tree.item(i.path, None) if listing.cuts_boxes else i for i in rest]
    take_from_folders(listing.items)
    return listing


def fault(error: Exception, name: str) -> str:
    """Returns what to say of a file whose reader raised this."""
    cause = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
    return f"can't be read as {name}: {cause}"


def _listing_for(items: list[Item], data: Data, name: str) -> Listing:
    """Returns an empty listing of boxes or, where there are none, labels the whole images."""
    items = [item for item in items if item.listed_annotation]
    if data.crop_mode == "whole" and not data.targets:
        _prefer_whole_labels(items)
    cuts_boxes = not data.targets and any(o.corners for item in items for o in item.listed_objects)
    for item in () if cuts_boxes else items:
        _label_whole(item, data, name)
    return Listing([], cuts_boxes, one_class_per_image=not cuts_boxes)


def _prefer_whole_labels(items: list[Item]) -> None:
    """Drops the boxes where most images have a label of their own, such as LabelMe's flag."""
    labels = [tuple(o for o in item.listed_objects if o.name and not o.corners) for item in items]
    if 2 * sum(map(bool, labels)) > sum(bool(item.listed_objects) for item in items):
        for item, own in zip(items, labels, strict=True):
            item.listed_annotation = Annotation(None, own)


def _items(tree: Tree, path: str, entries: list[AnnotatedImage], split: str | None) -> list[Item]:
    own = split_of_file(path)
    names, splits = [entry.name for entry in entries], [entry.split or own for entry in entries]
    images = row_paths.resolve(tree, names, path, splits, lambda _: tree.full(path))
    items = []
    for entry, image in zip(entries, images, strict=True):
        if image is None:
            items.append(split_lists.missing(entry.name, path))
            continue
        items.append(item := tree.item(image, None, entry.split or split))
        item.listed_annotation = Annotation(entry.size, tuple(entry.objects))
    return joined(items)


def joined(items: list[Item]) -> list[Item]:
    """Returns one item for each image, with the objects of all its entries."""
    by_image: dict[tuple[str, str | None], Item] = {}
    objects: dict[tuple[str, str | None], list[Drawn]] = {}
    for item in items:
        place = item.path, item.source_split
        if place not in by_image or (item.listed_annotation and by_image[place].label):
            by_image[place] = item
        objects.setdefault(place, []).extend(item.listed_objects)
    corners = (o.corners for own in objects.values() for o in own if o.corners)
    are_fractions = all(max(own) < _LARGEST_FRACTION for own in corners)
    for place, item in by_image.items():
        if item.listed_annotation:
            size = FRACTIONS if are_fractions else item.listed_annotation.size
            item.listed_annotation = Annotation(size, tuple(objects[place]))
    return list(by_image.values())


def _label_whole(item: Item, data: Data, format_name: str) -> None:
    names = sorted({entry.name for entry in item.listed_objects} - {""})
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
        item.set_aside("left_out", "has no label", UNLABELLED)
