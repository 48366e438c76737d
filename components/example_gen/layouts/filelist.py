"""A text file per split, an image path per line, labelled by its folder or by a class number.

The files are `train.txt`, `val.txt` and `test.txt`, or those of `data.source_splits`. Boxes come
from an `Annotations/` tree beside `Data/`.
"""

import posixpath
import re
from collections import defaultdict

from components.core.errors import InputError, count, some
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import split_in, split_named, split_of
from components.example_gen.folder.tree import Tree, is_image, stem_of, suffix_of
from components.example_gen.item import Item
from components.example_gen.layouts import class_folders
from components.example_gen.layouts.ilsvrc import synset_words
from components.example_gen.listing import Listing, unlabelled
from components.example_gen.tables import split_lists
from components.example_gen.tables.split_lists import Line
from components.example_gen.tables.table import read_list
from components.example_gen.tables.table_files import LISTS

_LIST = re.compile(r"([a-z]+?)(?:[_-]?(?:list|files|images))?\.(?:txt|lst)", re.IGNORECASE)
_NAMES = re.compile(r"(classes|class_?names|labels?(_list|_names)?|synsets)\.txt", re.IGNORECASE)


def _plain_lists(tree: Tree, data: Data) -> dict[str, str]:
    """Returns the recipe's lists, or those at the top of the folder that are named as usual."""
    if data.source_splits:
        return data.named_splits
    matches = (_LIST.fullmatch(path) for path in tree.listed if "/" not in path)
    return {split: name[0] for name in matches if name and (split := split_named(name[1]))}


def _lists(tree: Tree, data: Data) -> dict[str, str]:
    if "train" in (lists := _plain_lists(tree, data)) or data.source_splits:
        return lists
    paths = [p for p in tree.documents if suffix_of(p) in LISTS and split_in(stem_of(p))]
    by_split = {str(split_in(stem_of(path))): path for path in paths}
    return by_split if len(by_split) == len(paths) and "train" in by_split else lists


def _train_lines(tree: Tree, lists: dict[str, str]) -> list[Line]:
    lines = split_lists.lines_of(tree, lists["train"], "train") if "train" in lists else []
    return [line for line in lines if line.image]


def _has_class_numbers(lines: list[Line]) -> bool:
    """One number after each path is a class if it repeats, and a running index if it doesn't."""
    numbers = {tuple(line.numbers) for line in lines}
    is_flags = numbers == {("1",), ("-1",)}  # As in VOC's list for one class.
    is_single = all(len(own) == 1 for own in numbers)
    most = (0.5 if len(set(map(_folder, lines))) > 1 else 0.9) * len({li.image for li in lines})
    return is_single and not is_flags and 1 < len(numbers) <= most


def fits(tree: Tree, data: Data) -> bool:
    try:
        lines = _train_lines(tree, lists := _lists(tree, data))
    except InputError as error:
        tree.faults[_plain_lists(tree, data).get("train", "")] = str(error)
        return False
    folders = {_folder(line).rpartition("/")[2].lower() for line in lines[:20]}
    has_folders = bool(folders - {"", "images", "jpegimages"})
    return _has_class_numbers(lines) or (has_folders and lists == _plain_lists(tree, data))


def _folder(line: Line) -> str:
    return posixpath.dirname(line.image or "")


def read(tree: Tree, data: Data) -> Listing:
    lists = _lists(tree, data)
    if not lists:
        raise InputError(
            f"{tree.root} has no train.txt. Name the lists: --set data.source_splits.train=FILE."
        )
    listing = Listing([], class_names=synset_words(tree), split_files=list(lists.values()))
    training = _train_lines(tree, lists)
    by_number = (
        _classes_by_number(tree, data, listing, training) if _has_class_numbers(training) else {}
    )
    lines = {split: split_lists.lines_of(tree, path, split) for split, path in lists.items()}
    folders = {_folder(line) for own in lines.values() for line in own if line.image}
    by_folder = {} if by_number else _classes_by_folder(listing, folders, data.class_folders)
    is_named = any(name != number for number, name in by_number.items())
    for split, path in lists.items():
        listed = []
        for line in lines[split]:
            number = line.numbers[0] if by_number and len(line.numbers) == 1 else None
            label = by_folder.get(_folder(line))
            if number:
                # A class that train lacks is named as the others are.
                unknown = is_named and _folder(line).rpartition("/")[2]
                label = by_number.get(number) or unknown or number
            if not line.image:
                listed.append(split_lists.missing(line.name, f"{path}, line {line.number}"))
            elif by_number and not number:
                listed.append(_item(tree, line.image, _by_name(line, by_number), split))
            else:
                # ILSVRC's val folder is flat: its name is a split's, and the XML has the label.
                is_flat = not number and split_named(label or "") == split != "train"
                listed.append(_item(tree, line.image, None if is_flat else label, split))
        usable = [item for item in listed if item.status == "used"]
        if split != "test" and usable and not any(item.label or item.annotation for item in usable):
            raise unlabelled(tree.full(path), len(usable), "Sort them into one folder per class.")
        listing.items += listed
    listing.cuts_boxes = any(item.annotation for item in listing.items)
    listing.label_files = list(lists.values()) if by_number else []
    listing.labelled_by = "" if by_number else "the folder names"
    listing.other_files += [item.annotation for item in listing.items if item.annotation]
    unlisted = [
        item.path for item in tree.left_out(listing.items, "") if split_of(item.path) != "test"
    ]
    if len(lists) == 1 and not (by_number or data.partly_labelled or data.source_splits):
        listing.ask(
            f"{some(lists.values())} is the only list, and omits {count(len(unlisted), 'image')}.",
            unlisted,
            {"data.partly_labelled": True},
            {"data.format": "folders"},
        )
    return listing


def _by_name(line: Line, by_number: dict[str, str]) -> str | None:
    """Returns the class of a line that lacks its number, if its folder is named as one."""
    folder = f"/{_folder(line)}"
    names = (name for number, name in by_number.items() if name != number)
    return max((name for name in names if folder.endswith(f"/{name}")), key=len, default=None)


def _classes_by_number(
    tree: Tree, data: Data, listing: Listing, lines: list[Line]
) -> dict[str, str]:
    """Names each class number: by its folder, if it has one to itself, and else as it is."""
    folders = defaultdict(set)
    for line in lines:
        folders[line.numbers[0]].add(_folder(line))
    # The fewest last folders that tell the classes apart, as library/indoor and market/indoor.
    depths = dict.fromkeys(folders, 1)
    for _ in range(4):
        endings = {
            number: {"/".join(folder.split("/")[-depths[number] :]) for folder in own}
            for number, own in folders.items()
        }
        if any(len(own) > 1 for own in endings.values()):
            break
        names = {number: min(own) for number, own in endings.items()}
        owners = defaultdict(list)
        for number, name in names.items():
            owners[name].append(number)
        if len(owners) == len(names) and all(owners):
            return names
        for shared in (numbers for numbers in owners.values() if len(numbers) > 1):
            depths |= {number: depths[number] + 1 for number in shared}
    names_of_folders = sorted({f.rpartition("/")[2] for own in folders.values() for f in own})
    are_places = class_folders.is_storage(names_of_folders) or any(map(split_in, names_of_folders))
    if len(names_of_folders) > 1 and not are_places and data.format == "auto":
        listing.ask(
            f"The labels may be the lists' numbers, or the folders {some(names_of_folders)}.",
            listing.split_files,
            {"data.format": "filelist"},
            {"data.format": "folders"},
        )
    numbers = sorted(folders, key=lambda number: (len(number), number))
    for path in tree.documents:
        if _NAMES.fullmatch(posixpath.basename(path)):
            words = [line for _, line in read_list(tree.read_text(path))]
            if len(words) == len(numbers) and not any(map(is_image, words)):
                listing.class_names = dict(zip(numbers, words, strict=True))
    return {number: number for number in numbers}


def _classes_by_folder(listing: Listing, folders: set[str], rule: str) -> dict[str, str | None]:
    """Names each folder's class, which is by default its last part."""
    parts = {folder: folder.split("/") for folder in folders if folder}
    shared = len(posixpath.commonprefix([own[:-1] for own in parts.values()]))
    below = {
        folder: own[shared + (bool(split_in(own[shared])) and len(own) > shared + 1) :]
        for folder, own in parts.items()
    }
    if rule == "auto" and class_folders.are_under_initials(below):
        rule = "below_first"
    if rule != "auto":
        return {folder: class_folders.class_of(own, rule) for folder, own in below.items()}
    # In `<class>/train/` and `<class>/images/`, the last folder is no class.
    labels = {folder: class_folders.class_of(own, "last") for folder, own in below.items()}
    parents = defaultdict(set)
    for folder, own in below.items():
        parents[labels[folder]].add("/".join(class_folders.meaningful(own)[:-1]))
    merged = [n for n, own in parents.items() if len(own) > 1 and not class_folders.is_storage(own)]
    listing.ask(
        "Folders of the same name in different places may be one class, or several.",
        sorted(map(str, merged)),
        {"data.class_folders": "last"},
        {"data.class_folders": "all"},
    )
    return labels


def _item(tree: Tree, path: str, label: str | None, split: str) -> Item:
    parts = path.split("/")
    for place in reversed([n for n, part in enumerate(parts[:-1]) if part == "Data"]):
        xml = "/".join([*parts[:place], "Annotations", *parts[place + 1 :]])
        if (item := tree.item(path, label, split, xml)).annotation:
            return item
    return tree.item(path, label, split)
