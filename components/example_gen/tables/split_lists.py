"""Text files that name the images of one split, a line each."""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from components.core.errors import InputError
from components.example_gen.folder.split_names import NAMES, split_named
from components.example_gen.folder.tree import Tree, is_image, key, once_per_tree
from components.example_gen.item import Item
from components.example_gen.tables import row_paths
from components.example_gen.tables.table import read_list

_NUMBERS = re.compile(r"(?:[\s,;]+-?\d+(?:\.0)?)+$")
_LONGEST_LINE = 1 << 12


class Line(NamedTuple):
    number: int
    name: str
    numbers: list[str]  # Many lists have these after the name: a class, or a running index.
    image: str | None = None


def _split_up(tree: Tree, number: int, line: str) -> Line:
    is_whole = is_image(line) or tree.has_stem(line) or len(line) > _LONGEST_LINE
    if is_whole or not (tail := _NUMBERS.search(line)):
        return Line(number, line, [])
    numbers = re.findall(r"(-?\d+)(?:\.0)?", tail[0])
    return Line(number, line[: tail.start()].strip('"'), numbers)


def _from_first_image(tree: Tree, path: str, lines: list[Line]) -> list[Line]:
    """Drops the title: the lines above the first image that don't look like a file's name."""
    for place, line in enumerate(lines):
        if line.image or is_image(line.name) or re.fullmatch(r"\S*\d\S*", line.name):
            return lines[place:]
    if lines:
        raise InputError(f"No line of {tree.full(path)} names an image in {tree.root}.")
    return []


@once_per_tree
def lines_of(tree: Tree, path: str, split: str | None) -> list[Line]:
    """Returns a list's lines, each with the image that it names, if that exists."""
    lines = [_split_up(tree, *line) for line in read_list(tree.read_text(path))]
    images = row_paths.resolve(
        tree,
        [line.name for line in lines],
        path,
        [split] * len(lines),
        lambda place: f"{tree.full(path)}, line {lines[place].number}",
    )
    named = [line._replace(image=image) for line, image in zip(lines, images, strict=True)]
    return _from_first_image(tree, path, named)


def missing(written: str, place: str) -> Item:
    reason = f"is named in {place}, but doesn't exist"
    return Item(written.replace("\\", "/"), -1, 0).set_aside("quarantined", reason)


def in_folder(tree: Tree, folder: str) -> dict[str, str]:
    """The lists of a VOC or Pet folder: by split, and `trainval` for the first two together."""
    lists = {}
    for name in (*NAMES, "trainval"):
        if path := tree.texts.get(posixpath.join(folder, f"{name}.txt").lower()):
            lists[split_named(name) or name] = path
    return lists if lists.keys() & {"train", "trainval"} else {}


def assign(
    tree: Tree,
    lists: Mapping[str, str],
    images: Mapping[str, str],
    make: Callable[[str, str | None], Item],
) -> list[Item]:
    """Items for `images`, given by the names that the lists use. The unlisted are left out."""
    if not lists:
        return [make(path, None) for path in images.values()]
    by_key = {key(name): path for name, path in images.items()}

    def find(line: Line) -> Line:
        name = key(line.name.replace("\\", "/"))
        return line._replace(image=by_key.get(name) or by_key.get(name.rpartition("/")[2]))

    def entries(path: str) -> list[str | Item]:
        lines = [find(_split_up(tree, *line)) for line in read_list(tree.read_text(path))]
        return [
            line.image or missing(line.name, f"{path}, line {line.number}")
            for line in _from_first_image(tree, path, lines)
        ]

    listed = {split: entries(path) for split, path in lists.items()}
    if both := listed.pop("trainval", None):
        # It stands in for whichever of the two has no list of its own.
        named = {
            e for split in ("train", "val") for e in listed.get(split, ()) if isinstance(e, str)
        }
        rest = [entry for entry in both if not (isinstance(entry, str) and entry in named)]
        listed.setdefault("val" if "train" in listed else "train", rest)
    items = [
        make(entry, split) if isinstance(entry, str) else entry
        for split, named_here in listed.items()
        for entry in named_here
    ]
    taken = {item.path for item in items}
    return items + [
        make(path, None).set_aside("left_out", "is in no split's list")
        for path in images.values()
        if path not in taken
    ]
