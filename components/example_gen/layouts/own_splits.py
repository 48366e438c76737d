"""Finds the splits that a source keeps apart from its labels: in lists, tables or flags."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from components.core.errors import InputError
from components.core.recipe.data import SPLITS, Data
from components.example_gen.folder.split_names import HELD_OUT, split_in, take_if_several
from components.example_gen.folder.tree import Tree, is_image, stem_of, suffix_of
from components.example_gen.listing import IGNORE, Listing
from components.example_gen.tables import (
    image_tables,
    row_paths,
    split_columns,
    split_lists,
    table_files,
)
from components.example_gen.tables.table import read_list

_OUTPUT = re.compile(r"pred(s|ict|\b|_)|result|error|wrong|output|score|metric", re.IGNORECASE)
_FLAGS = re.compile(r"partition|split", re.IGNORECASE)
# The share of images that lists may put into two splits. Beyond it, they are for several folds.
_MOST_SHARED = 0.1


class _SplitList(NamedTuple):
    """The images that one file puts into one split."""

    file: str
    split: str
    images: set[str]


def is_model_output(path: str) -> bool:
    """Says whether a file is named as a model's output is, which gives no labels and no splits."""
    return bool(_OUTPUT.search(stem_of(path)))


def apply(tree: Tree, data: Data, listing: Listing) -> None:
    """Gives the items the splits that other files name, unless they have their own."""
    own = {item.path: item.source_split for item in listing.used}
    named = [part for part in _split_lists(tree, data, listing) if part.images]
    parts = [part._replace(images=part.images & own.keys()) for part in named]
    # A competition's list of test images has no labels to give, and names no image that is used.
    idle = (part.file for part in parts if part.split == "test" and not part.images)
    listing.other_files += [file for file in idle if file not in tree.image_tables]
    parts = [part for part in parts if part.images]
    if any(own.values()):
        differing = {p.file for p in parts if not _agrees(p, own)}
        listing.other_files += [part.file for part in parts if part.file not in differing]
        return
    by_split: dict[str, set[str]] = {split: set() for split in SPLITS}
    for part in parts:
        by_split[part.split] |= part.images
    files = list(dict.fromkeys(part.file for part in parts))
    held_out = by_split["val"] | by_split["test"]
    trained = set().union(*(p.images for p in parts if p.split == "train" and not _is_trainval(p)))
    # Ultralytics and others demand a val, so people who have none name train again.
    is_repeated = all(part.images == trained for part in parts)
    if not is_repeated and len(trained & held_out) > _MOST_SHARED * len(held_out):
        listing.ask(
            "The lists of splits contradict each other, as those of several folds do.",
            files,
            {IGNORE: files},
            {"data.source_splits": {part.split: part.file for part in reversed(parts)}},
        )
        listing.other_files += files
        return
    if not held_out or held_out == own.keys():
        is_all = (by_split["train"] | held_out) == own.keys() and not (
            held_out and by_split["train"]
        )
        listing.other_files += files * is_all
        _take_from_file_names(listing)
        return
    splits = {image: split for split in SPLITS for image in by_split[split]}
    for item in listing.used:
        item.source_split = splits.get(item.path, None if by_split["train"] else "train")
        if not item.source_split:
            item.set_aside("left_out", "is in no split's list")
    listing.split_files += files


def _take_from_file_names(listing: Listing) -> None:
    """Takes the splits of `train_1.jpg` and `test_1.jpg`, if every image is named so."""
    used = listing.used
    splits = list(takewhile(bool, (split_in(stem_of(item.path)) for item in used)))
    if listing.format != "filenames" and len(splits) == len(used) and take_if_several(used, splits):
        listing.split_files.append("the file names")


def _is_trainval(part: _SplitList) -> bool:
    return "trainval" in part.file.lower()


def _agrees(part: _SplitList, own: dict[str, str | None]) -> bool:
    allowed = {part.split, "val"} if _is_trainval(part) else {part.split}
    return all(own[image] in allowed for image in part.images)


def _split_lists(tree: Tree, data: Data, listing: Listing) -> Iterator[_SplitList]:
    known = {*listing.label_files, *listing.split_files, *listing.other_files}
    if data.source_splits:
        for split, path in data.named_splits.items():
            yield from [] if path in known else [_of_list(tree, data, path, split)]
        return
    for path in tree.documents:
        if path in known or suffix_of(path) == ".xml" or is_model_output(path):
            continue
        try:
            yield from list(_of_file(tree, data, listing, path))
        except InputError as error:
            tree.faults[path] = str(error)


def _table(tree: Tree, data: Data, path: str) -> image_tables.ImageTable | None:
    if suffix_of(path) in table_files.LISTS and split_in(stem_of(path)):
        return None
    tables = image_tables.naming_images(tree, data.model_copy(update={"labels": None}))
    return next((table for table in tables if table.name == path), None)


def _of_file(tree: Tree, data: Data, listing: Listing, path: str) -> Iterator[_SplitList]:
    stem, source = stem_of(path), _table(tree, data, path)
    split = None if "partition" in stem.lower() else split_in(stem)
    named = split_columns.find(source.table, data) if source else None
    is_numbered = named and any(row.cell(named.named).isdigit() for row in named.table.rows[:1])
    if source and named and named.columns and not is_numbered:
        by_split = defaultdict(set)
        for _, item in image_tables.rows_with_items(tree, data, source, None):
            by_split[item.source_split].add(item.path)
        yield from (_SplitList(path, own, images) for own, images in by_split.items() if own)
    elif split:
        yield _of_list(tree, data, path, split)
    elif suffix_of(path) == ".json" and isinstance(
        value := table_files.read_json(tree, path), dict
    ):
        for name, names in value.items():
            if (own := split_in(name)) and isinstance(names, list):
                yield _of_names(tree, path, own, names)
    elif _FLAGS.search(stem) and suffix_of(path) in (*table_files.LISTS, ".csv"):
        yield from _of_flags(tree, listing, path)


def _of_list(tree: Tree, data: Data, path: str, split: str) -> _SplitList:
    if source := _table(tree, data, path):
        return _of_names(tree, path, split, source.table.values(source.paths))
    if suffix_of(path) == ".json":
        value = table_files.read_json(tree, path)
        lists = value.values() if isinstance(value, dict) else [value]
        return _of_names(
            tree, path, split, [n for own in lists if isinstance(own, list) for n in own]
        )
    is_text = suffix_of(path) not in (".xlsx", ".parquet")
    lines = split_lists.lines_of(tree, path, split) if is_text else []
    return _SplitList(path, split, {line.image for line in lines if line.image})


def _of_names(tree: Tree, path: str, split: str, values: list[str]) -> _SplitList:
    names = [value for value in values if isinstance(value, str) and value]
    images = row_paths.resolve(tree, names, path, [split] * len(names), lambda _: tree.full(path))
    return _SplitList(path, split, set(filter(None, images)))


def _pairs(tree: Tree, path: str) -> dict[str, str]:
    lines = (re.split(r"[\s,;]+", line, maxsplit=1) for _, line in read_list(tree.read_text(path)))
    return {parts[0]: parts[1] for parts in lines if len(parts) == 2}


def _of_flags(tree: Tree, listing: Listing, path: str) -> Iterator[_SplitList]:
    """Reads a number for each image: CelebA's 0, 1 and 2, or CUB's 1 for train and 0 for test."""
    flags = {name: flag for name, flag in _pairs(tree, path).items() if flag.isdigit()}
    if set(flags.values()) == {"0", "1", "2"} and "partition" in path.lower():
        meaning = dict(zip("012", ("train", *HELD_OUT), strict=True))
    elif set(flags.values()) == {"0", "1"} and "train" in stem_of(path).lower():
        meaning = {"1": "train", "0": "test"}
    else:
        tree.faults[path] = f"{tree.full(path)} doesn't say which split each number stands for."
        return
    # CUB's flags stand beside running numbers, which its list of images explains.
    index = tree.texts.get(f"{path.rpartition('/')[0]}/images.txt".lstrip("/").lower())
    names = {n: name for n, name in _pairs(tree, index).items() if is_image(name)} if index else {}
    listing.other_files += [index] if index and names else []
    for flag, split in meaning.items():
        yield _of_names(tree, path, split, [names.get(n, n) for n in flags if flags[n] == flag])
