"""One folder of `<class>_<number>.jpg`, as in Oxford-IIIT Pet.

The label is the name less its number, or the first group of `data.pattern`. With
`data.format: filenames`, the images may lie in many folders.
"""

import posixpath
import re

from components.core.artifacts.manifest import UNLABELLED
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import split_of, take_from_folders
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Item
from components.example_gen.listing import Listing
from components.example_gen.tables import split_lists

_CAMERA = re.compile(r"img|image|dsc[fn]?|pxl|dji|photo|frame|screenshot.*|[\d\W_]*", re.IGNORECASE)


def _images(tree: Tree) -> dict[str, str]:
    """By their name in a list: those of `images/`, of the folder itself, or of split folders."""
    for folder in ("images", ""):
        parts = ((path, *path.rpartition("/")) for path in tree.photos)
        paths = {name: path for path, parent, _, name in parts if parent.lower() == folder}
        if paths:
            return paths
    return {path: path for path in tree.photos if path.count("/") == 1 and split_of(path)}


def _label(path: str, pattern: str) -> str | None:
    match = re.search(pattern, posixpath.splitext(posixpath.basename(path))[0])
    return (match[1] if match.re.groups else match[0]) or None if match else None


def fits(tree: Tree, data: Data) -> bool:
    if not (images := _images(tree)):
        return False
    # A competition's test images have no labels, and Pet's masks are no photos.
    photos = sum(
        not path.lower().startswith("annotations/") and split_of(path) != "test"
        for path in tree.photos
    )
    labels = [label for name in images if (label := _label(name, data.pattern))]
    classes = set(labels)
    if "pattern" not in data.model_dump(exclude_defaults=True):
        classes = {label for label in classes if not _CAMERA.fullmatch(label)}
    return len(labels) >= 0.9 * photos and 1 < len(classes) < len(labels)


def read(tree: Tree, data: Data) -> Listing:
    def make(path: str, split: str | None) -> Item:
        xml = f"annotations/xmls/{posixpath.basename(path)}"
        item = tree.item(path, _label(path, data.pattern), split, xml)
        if not item.label and split_of(path) == "test":
            item.set_aside("left_out", "has no label", UNLABELLED)
        elif not item.label:
            item.set_aside("quarantined", f"has no label: data.pattern {data.pattern} doesn't fit")
        return item

    lists = data.named_splits or split_lists.in_folder(tree, "annotations")
    images = _images(tree) or {path: path for path in tree.photos}
    items = split_lists.assign(tree, lists, images, make)
    take_from_folders(items)
    # Pet also lists all its images, with numbers for what their names say.
    whole = [path for path in [tree.texts.get("annotations/list.txt")] if path and lists]
    return Listing(
        items, labelled_by="the file names", split_files=list(lists.values()), other_files=whole
    )
