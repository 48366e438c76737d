"""PASCAL VOC: the classic tree, or each XML beside its image or in another folder.

The classic tree has `JPEGImages/`, `Annotations/` and perhaps `ImageSets/Main/`. An XML file is
paired with its image by name, so its `<filename>` is ignored.
"""

import posixpath
import re
from collections import defaultdict

from components.core.errors import InputError, count
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.folder.split_names import split_of, take_from_folders
from components.example_gen.folder.tree import Tree, key, once_per_tree, suffix_of
from components.example_gen.item import Item
from components.example_gen.layouts import sidecars
from components.example_gen.listing import Listing
from components.example_gen.tables import split_lists

_CLASSIC = re.compile(r"((?:.*/)?)(jpegimages|images)/(.*)", re.IGNORECASE | re.DOTALL)
_ROOT = re.compile(r"<annotation[\s>]", re.IGNORECASE)


def _mirrored(path: str) -> tuple[str, str] | None:
    """For an image below a folder of images: that folder, and its place below `Annotations`."""
    match = _CLASSIC.fullmatch(path)
    return (match[1] + match[2], f"{match[1]}annotations/{match[3]}") if match else None


def _classic(tree: Tree) -> dict[str, dict[str, str]]:
    """The folders of images that have XML in `Annotations`, each with its images by name."""
    images: dict[str, dict[str, str]] = defaultdict(dict)
    annotated: set[str] = set()
    for path in tree.photos:
        if place := _mirrored(path):
            images[place[0]][path.removeprefix(f"{place[0]}/")] = path
            annotated.update(place[:1] if key(place[1]) in tree.xml else ())
    return {folder: images[folder] for folder in sorted(annotated)}


@once_per_tree
def pairs(tree: Tree) -> dict[str, str]:
    """Returns the XML of each image that has one of its name, in any folder."""
    paths = [path for path in tree.sidecars if suffix_of(path) == ".xml"]
    is_voc = any(_ROOT.search(text.decode(tree.head(path, 4096))) for path in paths[:20])
    return sidecars.pair(tree, paths) if is_voc else {}


def fits(tree: Tree, data: Data) -> bool:
    if not tree.xml or (data.labels and data.format == "auto"):
        return False
    if _classic(tree) or any(key(path) in tree.xml for path in tree.photos):
        return True
    # XML in another folder doesn't outrank names by itself: Pet's boxes are only the heads.
    return data.format == "voc" and bool(pairs(tree))


def read(tree: Tree, data: Data) -> Listing:
    if not fits(tree, data) and not pairs(tree):
        raise InputError(
            f"{tree.root} has no VOC annotations: an XML file that is named as each image, in "
            "Annotations/ or beside it."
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
    taken = {item.path for item in listing.items}
    rest = [tree.item(path, None, xml=path) for path in tree.photos if path not in taken]
    _pair_across_folders(tree, [*listing.items, *rest])
    if taken:
        # Beside the classic tree, a folder counts only if it has XML too.
        folders = {posixpath.dirname(item.path) for item in rest if item.annotation}
        rest = [item for item in rest if posixpath.dirname(item.path) in folders]
    for item in rest if listing.split_files else ():
        item.source_split = split_of(item.path) or "train"
    listing.items += rest
    take_from_folders(listing.items)
    annotated = sum(item.annotation is not None for item in listing.items)
    listing.labelled_by = count(annotated, "VOC XML file")
    return listing


def _pair_across_folders(tree: Tree, items: list[Item]) -> None:
    """Gives the images that have no XML yet those files of their names that no other image has."""
    free = set(tree.xml.values()) - {item.annotation for item in items}
    for item in items if free else ():
        if not item.annotation and (path := pairs(tree).get(item.path)) in free:
            tree.annotate(item, path)
