"""Text files that name the images of one split, a line each."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from components.core.errors import InputError
from components.example_gen.item import Item
from components.example_gen.sources.split_names import NAMES, split_named
from components.example_gen.sources.tables import read_list
from components.example_gen.sources.tree import Tree, is_image, key


def entries(tree: Tree, path: str, find: Callable[[str], str | None]) -> Iterator[str | Item]:
    """The image of each line, or a quarantined item where the line names none."""
    started = False
    for number, line in read_list(tree.read_text(path)):
        # Many lists have numbers after the name: a class, or a running index.
        bare = line if is_image(line) else re.sub(r"([\s,;]+-?\d+)+$", "", line).strip('"')
        try:
            image = find(line) or find(bare)
        except InputError as error:
            raise InputError(f"{tree.full(path)}, line {number}: {error}") from None
        # Lines above the first image that don't look like a file's name are a title.
        started = started or bool(image) or is_image(bare) or bool(re.fullmatch(r"\S*\d\S*", bare))
        if started:
            yield image or missing(bare, path, number)
    if not started and read_list(tree.read_text(path)):
        raise InputError(f"No line of {tree.full(path)} names an image in {tree.root}.")


def missing(written: str, listed_in: str, line: int) -> Item:
    reason = f"is named in {listed_in}, line {line}, but doesn't exist"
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

    def find(line: str) -> str | None:
        name = key(line.replace("\\", "/"))
        return by_key.get(name) or by_key.get(name.rpartition("/")[2])

    listed = {split: list(entries(tree, path, find)) for split, path in lists.items()}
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
