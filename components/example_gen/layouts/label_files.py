"""Chooses among several files of labels, and joins what they say."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import HELD_OUT, split_of_file, take_from_folders
from components.example_gen.folder.tree import Tree, suffix_of
from components.example_gen.item import Item
from components.example_gen.listing import Listing, QuestionError
from components.example_gen.tables import table_files


def json_files(tree: Tree, data: Data, fits: Callable[[Any], object]) -> list[str]:
    """Returns the JSON files, or that of `data.labels`, whose value `fits`."""
    paths = []
    for path in [data.labels] if data.labels else tree.documents:
        try:
            is_json = suffix_of(path) in table_files.JSON
            paths += [path] if is_json and fits(table_files.read_json(tree, path)) else []
        except InputError as error:
            if data.labels:
                raise
            tree.faults[path] = str(error)
    return paths


def choose(
    tree: Tree, paths: list[str], is_usual: Callable[[str], bool] = lambda _: False
) -> dict[str, str | None]:
    """Returns the files to read, each with the split that its name gives.

    A split has one file, or one for each batch under the same name. Of others, the one that
    `is_usual` is taken.
    """
    by_split = defaultdict(list)
    for path in paths:
        by_split[split_of_file(path)].append(path)
    has_held_out = any(split in by_split for split in HELD_OUT)
    if has_held_out and "train" in by_split:
        by_split.pop(None, None)
    elif "train" in by_split:
        by_split[None] += by_split.pop("train")
    chosen: dict[str, str | None] = {}
    for split, own in by_split.items():
        own = list(filter(is_usual, own)) or own
        if len({re.sub(r"\d+", "", posixpath.basename(path).lower()) for path in own}) > 1:
            raise _several(tree, own)
        chosen |= dict.fromkeys(own, (split or "train") if len(by_split) > 1 else None)
    return chosen


def _several(tree: Tree, paths: list[str]) -> InputError:
    message = f"{tree.root} has several files of labels: {some(paths := sorted(paths))}."
    return QuestionError(message, paths, *({"data.labels": path} for path in paths))


def join(
    tree: Tree, listing: Listing, chosen: Mapping[str, str | None], items: Mapping[str, list[Item]]
) -> Listing:
    """Joins each file's items, settles their splits, and leaves out the images that none names."""
    owners: dict[tuple[str | None, str], str] = {}
    for path, own in items.items():
        for item in own:
            if item.size >= 0 and owners.setdefault((chosen[path], item.path), path) != path:
                raise _several(tree, [owners[chosen[path], item.path], path])
    held_out = {image for split, image in owners if split in HELD_OUT}
    # A file that is named for no split may cover all images, and is then train for the rest.
    listing.items = [
        item
        for path, own in items.items()
        for item in own
        if split_of_file(path) or item.path not in held_out
    ]
    listing.label_files = list(chosen)
    listing.split_files = [p for p, own in items.items() if any(i.source_split for i in own)]
    take_from_folders(listing.items)
    listing.items += tree.left_out(listing.items, f"is not in {some(chosen)}")
    return listing
