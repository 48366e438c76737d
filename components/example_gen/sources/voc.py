"""PASCAL VOC: the classic tree, or each XML beside its image."""

import posixpath
from functools import partial

from components.errors import InputError
from components.example_gen.item import Item
from components.example_gen.sources import split_lists
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.tree import Tree, key, split_named
from components.recipe.data import Data


def _classic(tree: Tree) -> list[str]:
    """The folders of images that have an `Annotations` folder of XML beside them."""
    with_xml = {posixpath.dirname(name) for name in tree.xml}
    found = []
    for folder in sorted(tree.folders):
        name = posixpath.basename(folder).lower()
        beside = key(posixpath.join(posixpath.dirname(folder), "annotations"))
        nested = name == "jpegimages" and any(f.startswith(beside + "/") for f in with_xml)
        if name in ("jpegimages", "images") and (beside in with_xml or nested):
            found.append(folder)
    return found


def fits(tree: Tree, data: Data) -> bool:
    return bool(tree.xml) and (bool(_classic(tree)) or any(key(p) in tree.xml for p in tree.images))


def _folder_split(path: str) -> str | None:
    return split_named(path.partition("/")[0]) if "/" in path else None


def _classic_item(tree: Tree, folder: str, path: str, split: str | None) -> Item:
    xml = posixpath.join(posixpath.dirname(folder), "annotations", path.removeprefix(folder + "/"))
    return tree.item(path, None, split or _folder_split(path), xml)


def read(tree: Tree, data: Data) -> Listing:
    if not fits(tree, data):
        raise InputError(
            f"{tree.root} has no VOC annotations: neither JPEGImages/ with Annotations/, nor XML "
            "files beside the images."
        )
    items = []
    for folder in _classic(tree):
        sets = posixpath.join(posixpath.dirname(folder), "ImageSets/Main")
        lists = data.named_splits or split_lists.in_folder(tree, sets)
        prefix = folder + "/"
        images = {
            path.removeprefix(prefix): path for path in tree.images if path.startswith(prefix)
        }
        items += split_lists.assign(tree, lists, images, partial(_classic_item, tree, folder))
    items = items or [tree.item(path, None, _folder_split(path), path) for path in tree.images]
    return Listing(items, cuts_boxes=True, one_class_per_image=False)
