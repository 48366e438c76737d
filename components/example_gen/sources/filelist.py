"""A text file per split, an image path per line, labelled by the image's folder."""

import posixpath
import re
from functools import partial
from itertools import islice

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen.item import Item
from components.example_gen.sources import split_lists
from components.example_gen.sources.ilsvrc import synset_words
from components.example_gen.sources.listing import Listing, unlabelled
from components.example_gen.sources.split_names import split_named
from components.example_gen.sources.tables import read_list
from components.example_gen.sources.tree import Tree

_LIST = re.compile(r"([a-z]+?)(?:[_-]?(?:list|files|images))?\.(?:txt|lst)", re.IGNORECASE)


def _lists(tree: Tree, data: Data) -> dict[str, str]:
    if data.source_splits:
        return data.named_splits
    matches = (_LIST.fullmatch(path) for path in tree.listed if "/" not in path)
    return {split: name[0] for name in matches if name and (split := split_named(name[1]))}


def fits(tree: Tree, data: Data) -> bool:
    path = _lists(tree, data).get("train")
    if path is None:
        return False
    try:
        first = list(islice(split_lists.entries(tree, path, tree.find), 20))
    except InputError:
        return False
    folders = {
        posixpath.dirname(path).rpartition("/")[2].lower()
        for path in first
        if isinstance(path, str)
    }
    return bool(folders - {"", "images", "jpegimages"})


def read(tree: Tree, data: Data) -> Listing:
    lists = _lists(tree, data)
    if not lists:
        raise InputError(
            f"{tree.root} has no train.txt. Name the lists: --set data.source_splits.train=FILE."
        )
    items = []
    for split, path in lists.items():
        _refuse_class_numbers(tree, path)
        find = partial(tree.find, near=posixpath.dirname(path), split=split)
        listed = [
            _item(tree, entry, split) if isinstance(entry, str) else entry
            for entry in split_lists.entries(tree, path, find)
        ]
        usable = [item for item in listed if item.status == "used"]
        if split != "test" and usable and not any(item.label or item.annotation for item in usable):
            raise unlabelled(tree.full(path), len(usable), "Sort them into one folder per class.")
        items += listed
    cuts_boxes = any(item.annotation for item in items)
    return Listing(items, cuts_boxes, class_names=synset_words(tree))


def _refuse_class_numbers(tree: Tree, path: str) -> None:
    """A number after each path that repeats is a class, and must not contradict the folders."""
    lines = (
        re.fullmatch(r"(?:(.*)[/\\])?.*?[\s,;]+(\d+)", line)
        for _, line in read_list(tree.read_text(path))
    )
    pairs = [line.groups() for line in lines if line]
    repeats = 2 * len({number for _, number in pairs}) <= len(pairs)
    if repeats and len(set(pairs)) > len({folder for folder, _ in pairs}):
        raise InputError(
            f"{tree.full(path)} gives class numbers that differ within a folder, and a list's "
            "labels are its folders. Save it as a CSV with the columns path and label."
        )


def _item(tree: Tree, path: str, split: str) -> Item:
    parts = path.split("/")
    folder = parts[-2] if len(parts) > 1 else None
    # ILSVRC's val folder is flat: its name is a split's, and the XML has the label.
    label = None if folder is None or (split_named(folder) == split != "train") else folder
    for place in reversed([n for n, part in enumerate(parts[:-1]) if part == "Data"]):
        xml = "/".join([*parts[:place], "Annotations", *parts[place + 1 :]])
        if (item := tree.item(path, label, split, xml)).annotation:
            return item
    return tree.item(path, label, split)
