"""PASCAL VOC: the classic tree, or each XML beside its image."""

import posixpath
import re
from collections import defaultdict

from components.core.errors import InputError, count
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import take_from_folders
from components.example_gen.folder.tree import Tree, key
from components.example_gen.item import Item
from components.example_gen.listing import Listing
from components.example_gen.tables import split_lists

_CLASSIC = re.compile(r"((?:.*/)?)(jpegimages|images)/(.*)", re.IGNORECASE | re.DOTALL)


def _mirrored(path: str) -> tuple[str, str] | None:
    """For an image below a folder of images: that folder, and its place below `Annotations`."""
    match = _CLASSIC.fullmatch(path)
    return (match[1] + match[2], f"{match[1]}annotations/{match[3]}") if match else None


def _classic(tree: Tree) -> dict[str, dict[str, str]]:
    """The folders of images that have XML in `Annotations`, each with its images by name."""
    images: dict[str, dict[str, str]] = defaultdict(dict)
    annotated: set[str] = set()
    for path in tree.images:
        if place := _mirrored(path):
            images[place[0]][path.removeprefix(f"{place[0]}/")] = path
            annotated.update(place[:1] if key(place[1]) in tree.xml else ())
    return {folder: images[folder] for folder in sorted(annotated)}


def fits(tree: Tree, data: Data) -> bool:
    if not tree.xml or (data.labels and data.format == "auto"):
        return False
    return bool(_classic(tree)) or any(key(p) in tree.xml for p in tree.images)


def read(tree: Tree, data: Data) -> Listing:
    if not fits(tree, data):
        raise InputError(
            f"{tree.root} has no VOC annotations: neither JPEGImages/ with Annotations/, nor XML "
            "files beside the images."
        )

    def classic(path: str, split: str | None) -> Item:
        place = _mirrored(path)
        return tree.item(path, None, split, place and place[1])

    listing = Listing([], cuts_boxes=True, one_class_per_image=False)
    for folder, images in _classic(tree).items():
        sets = posixpath.join(posixpath.dirname(folder), "ImageSets/Main")
        lists = data.named_splits or split_lists.in_folder(tree, sets)
        listing.items += split_lists.assign(tree, lists, images, classic)
        listing.split_files += lists.values()
        # The others there are for single classes, and for VOC's other tasks.
        others = posixpath.dirname(sets).lower()
        listing.other_files += [p for n, p in tree.texts.items() if lists and n.startswith(others)]
    listing.items = listing.items or [tree.item(path, None, xml=path) for path in tree.images]
    take_from_folders(listing.items)
    annotated = sum(item.annotation is not None for item in listing.items)
    listing.labelled_by = count(annotated, "VOC XML file")
    return listing
