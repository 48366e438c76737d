"""The layouts that labelled images come in. A new one is a module and a line in LAYOUTS."""

import posixpath
import re
from typing import Protocol

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen.item import Item
from components.example_gen.sources import (
    csv_table,
    filelist,
    filenames,
    folders,
    ilsvrc,
    tfds,
    voc,
    wandb_artifact,
)
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.tree import Tree


class Layout(Protocol):
    def fits(self, tree: Tree, data: Data) -> bool: ...
    def read(self, tree: Tree, data: Data) -> Listing: ...


# From the most general to the most specific.
LAYOUTS: dict[str, Layout] = {
    "folders": folders,
    "filenames": filenames,
    "filelist": filelist,
    "csv": csv_table,
    "ilsvrc": ilsvrc,
    "voc": voc,
    "tfds": tfds,
}
_FOREIGN = {
    "YOLO's labels": r"(^|/)labels/.*\.txt$",
    "COCO's JSON": r"(coco|instances|annotations).*\.json$",
    "CVAT's own XML": r"(^|/)annotations\.xml$",
    "Roboflow's multi-label table": r"(^|/)_classes\.csv$",
}
_ADDRESSES = {"tfds": tfds.folder_of, "wandb": wandb_artifact.folder_of}


def _is_table(path: str) -> bool:
    return path.lower().endswith(csv_table.SUFFIXES) and files.info(path) is not None


def is_address(path: str) -> bool:
    return path.startswith(tuple(f"{scheme}://" for scheme in _ADDRESSES))


def check_exists(data: Data) -> None:
    path = data.path
    if not is_address(path) and not files.is_folder(path) and not _is_table(path):
        what = (
            "is a file, and neither a table nor a recipe" if files.info(path) else "doesn't exist"
        )
        raise InputError(f"The data folder {path} {what}. Check the target, or data.path.")


def locate(data: Data) -> tuple[Tree, Data]:
    """Returns the source's folder, and the settings as they apply to it."""
    check_exists(data)
    scheme, _, name = data.path.partition("://")
    root = files.absolute(_ADDRESSES[scheme](name) if name and scheme in _ADDRESSES else data.path)
    if _is_table(root):
        root, table = posixpath.split(root)
        data = data.model_copy(update={"format": "csv", "labels": table})
    return Tree(root), data


def read_tree(tree: Tree, data: Data) -> Listing:
    layout = _detect(tree, data) if data.format == "auto" else data.format
    if data.targets and layout != "csv":
        raise InputError(
            f"outputs learn from a table's columns or from feature records, but {tree.root} is "
            f"read as {layout}. Point data.path at the table, or leave outputs out."
        )
    listing = LAYOUTS[layout].read(tree, data)
    if not listing.items:
        raise _no_images(tree)
    listing.format, listing.root = layout, tree.root
    listing.items = _once_each(listing.items)
    if data.group and not any(item.group for item in listing.items):
        _group_by_path(listing.items, data.group)
    return listing


def _detect(tree: Tree, data: Data) -> str:
    fitting = [name for name, layout in LAYOUTS.items() if layout.fits(tree, data)]
    if len(fitting) > 1:
        raise InputError(
            f"{tree.root} can be read as {' or as '.join(fitting)}. Say which, as in "
            f"--set data.format={fitting[-1]}."
        )
    for name, pattern in _FOREIGN.items() if not fitting else ():
        if path := next((p for p in tree.listed if re.search(pattern, p, re.IGNORECASE)), None):
            raise InputError(
                f"{tree.full(path)} looks like {name}, which cropline doesn't read. Export the "
                "data as PASCAL VOC XML, or as class folders."
            )
    # Where nothing fits, the folders reader says best what is missing.
    return fitting[0] if fitting else "folders"


def _no_images(tree: Tree) -> InputError:
    held = f"has no images, only {some(tree.listed)}" if tree.listed else "is empty"
    return InputError(
        f"{tree.root} {held}. Put the images in one folder per class, such as "
        f"{posixpath.basename(tree.root)}/cats/1.jpg."
    )


def _once_each(items: list[Item]) -> list[Item]:
    """Sorts the items by path, and drops the lines that a list or table repeats."""
    distinct = {(item.path, item.label or "", item.source_split or ""): item for item in items}
    return [distinct[name] for name in sorted(distinct)]


def _group_by_path(items: list[Item], group: str) -> None:
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(f"data.group is no column, nor a regular expression: {error}.") from None
    for item in items:
        if match := pattern.search(item.path):
            item.group = text.name("/".join(filter(None, match.groups())) or match[0])
    if not any(item.group for item in items):
        raise InputError(
            f"data.group {group} is no column, and matches no path such as {items[0].path}. "
            r"For part7_1.jpg and part7_2.jpg, (part\d+)_ would do."
        )
