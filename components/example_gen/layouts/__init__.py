"""The table of layouts, and the choice among those that fit a folder.

A layout is one way to give images their labels. To add one, write a module here with the two
functions of `Layout`, as createml.py does. Then name it in `LAYOUTS`, in those of the lists below
it that describe it, and in `FORMATS` in components/core/recipe/data.py. Its docstring is its entry
in docs/reference/formats.md.
"""

from collections import Counter
from typing import Protocol

from components.core.errors import InputError, count
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import split_in
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Item
from components.example_gen.layouts import (
    box_table,
    class_folders,
    coco,
    createml,
    csv_table,
    cvat,
    fiftyone,
    filelist,
    filenames,
    folders,
    ilsvrc,
    label_studio,
    labelme,
    own_splits,
    parquet_images,
    tfds,
    via,
    voc,
    yolo,
)
from components.example_gen.listing import Listing, QuestionError
from components.example_gen.tables.label_columns import UnclearColumnError


class Layout(Protocol):
    def fits(self, tree: Tree, data: Data) -> bool:
        """Says whether the folder looks like this layout."""

    def read(self, tree: Tree, data: Data) -> Listing:
        """Returns an item for each image, with its label or annotation. It decodes no image."""


# Of several that fit, the earlier is the stronger.
LAYOUTS: dict[str, Layout] = {
    "tfds": tfds,
    "ilsvrc": ilsvrc,
    "voc": voc,
    "label_studio": label_studio,
    "via": via,
    "box_table": box_table,
    "csv": csv_table,
    "parquet": parquet_images,
    "coco": coco,
    "yolo": yolo,
    "cvat": cvat,
    "createml": createml,
    "labelme": labelme,
    "fiftyone": fiftyone,
    "filelist": filelist,
    "folders": folders,
    "filenames": filenames,
}
# These are whole trees that nothing else is mistaken for.
WHOLE_TREES = ("tfds", "ilsvrc")
# These take their labels from the names of folders or files. Any other layout outranks them.
BY_NAMES = ("filelist", "folders", "filenames")
# Tables that the csv layout would read too, with a loss.
_SPECIAL_TABLES = ("label_studio", "via", "box_table")
# These can give the labels of the recipe's `outputs`.
_WITH_OUTPUTS = "csv parquet coco cvat createml fiftyone label_studio labelme via".split()
# In these, one file holds the boxes of many images. `predict --boxes` reads such files.
BOX_FILES = ("label_studio", "via", "coco", "cvat", "createml", "fiftyone", "box_table")


def fitting(tree: Tree, data: Data) -> list[str]:
    """Returns the layouts that fit, the strongest first."""
    names = [name for name in WHOLE_TREES if LAYOUTS[name].fits(tree, data)]
    return names or [name for name, layout in LAYOUTS.items() if layout.fits(tree, data)]


def read(tree: Tree, data: Data) -> Listing:
    if data.format == "csv":
        special = (n for n in (*_SPECIAL_TABLES, "parquet") if LAYOUTS[n].fits(tree, data))
        return _read_as(next(special, "csv"), tree, data)
    if data.format != "auto":
        return _read_as(data.format, tree, data)
    names = fitting(tree, data)
    explicit = [name for name in names if name not in BY_NAMES]
    if data.targets:
        explicit = [name for name in explicit if name in _WITH_OUTPUTS] or explicit
    ranked = [*_strongest(tree, data, explicit), *(name for name in names if name in BY_NAMES)]
    if len(ranked) < 2 or data.targets or data.labels:
        # Where nothing fits, the folders reader says best what is missing.
        last = "voc" if not ranked and not data.labels and voc.pairs(tree) else "folders"
        return _read_as(next(iter(ranked), last), tree, data)
    return _read_better(tree, data, *ranked[:2])


def _read_as(name: str, tree: Tree, data: Data) -> Listing:
    is_one_class = [target.task for target in data.targets] == ["classification"]
    if data.targets and name not in _WITH_OUTPUTS and not (is_one_class and name in BY_NAMES):
        raise InputError(
            f"outputs learn from a table's columns or from feature records, but {tree.root} is "
            f"read as {name}. Point data.path at the table, or leave outputs out."
        )
    listing = LAYOUTS[name].read(tree, data)
    listing.format, listing.root = name, listing.root or tree.root
    return listing


def _strongest(tree: Tree, data: Data, names: list[str]) -> list[str]:
    """Chooses among explicit labels. The files of the others are reported as unused."""
    if len(names) < 2 or names[0] == "voc":
        return names[:1]
    if "csv" in names:
        # A table can be made of any list of JSON objects, so it yields to the format that wrote it.
        at_top = any(table.is_at_top for table in csv_table.with_labels(tree, data))
        is_special = names[0] in _SPECIAL_TABLES
        names = ["csv"] if at_top and not is_special else [n for n in names if n != "csv"]
    if len(names) > 1:
        message = f"{tree.root} can be read as {' or as '.join(names)}."
        raise QuestionError(message, tree.documents, *({"data.format": name} for name in names))
    return names


def _read_better(tree: Tree, data: Data, explicit: str, by_names: str) -> Listing:
    """Takes the explicit labels, unless they add nothing or are only about some of the images."""
    try:
        guessed = _read_as(by_names, tree, data)
    except InputError:
        return _read_as(explicit, tree, data)
    if not _are_classes(guessed):
        return _read_as(explicit, tree, data)
    try:
        given = _read_as(explicit, tree, data)
    except UnclearColumnError:
        return guessed
    return _choose_listing(given, guessed)


def _are_classes(guessed: Listing) -> bool:
    """Says whether names may be classes, and not places, splits, or a folder beside the data."""
    sizes = Counter(item.label for item in guessed.used if item.label)
    if len(sizes) < 2 or class_folders.is_storage(sizes) or all(map(split_in, sizes)):
        return False
    return max(sizes.values()) < 0.99 * sizes.total()


def _choose_listing(given: Listing, guessed: Listing) -> Listing:
    """Chooses between explicit labels and names that look like classes, where both can be read.

    Where the names stand, `unused_labels` asks about the files that say something else.
    """
    guesses = {item.path: item for item in guessed.used}
    stated = [item for item in given.used if item.has_labels]
    names, classes = given.classes, guessed.classes
    is_partial = 2 * len(stated) <= len(guesses) and given.format != "filelist"
    is_no_class = given.guessed_column and len(names) > max(len(stated) / 2, len(classes))
    is_output = any(own_splits.is_model_output(path) for path in given.label_files)
    if is_partial or is_no_class or (names & classes and is_output):
        return guessed
    if _adds_nothing(stated, guesses):
        if len(stated) == len(guesses) and all(item.size >= 0 for item in given.items):
            guessed.other_files += given.label_files + given.split_files
            return guessed
        # A table at the top may omit images on purpose. One further down is about its own folder.
        if given.format != "filelist" and all("/" in path for path in given.label_files):
            return guessed
    answers = {"data.format": given.format}, {"data.format": guessed.format}
    if names & classes:
        pairs = ((item, guesses.get(item.path)) for item in stated if item.label)
        differing = [item.path for item, same in pairs if same and same.label != item.label]
        message = f"{given.labels_from} gives {count(len(differing), 'image')} another label than"
        given.ask(f"{message} {guessed.labels_from} do.", differing, *answers)
    elif given.guessed_column:
        message = f"The labels may be the column {given.guessed_column}, or {guessed.labels_from}."
        given.ask(message, given.label_files, *answers)
    return given


def _adds_nothing(stated: list[Item], guesses: dict[str, Item]) -> bool:
    """Says whether explicit labels only repeat the names, or number them, and add no split."""
    pairs = set()
    for item in stated:
        same = guesses.get(item.path)
        if not same or item.annotation or item.listed_annotation or item.group:
            return False
        if item.source_split not in (None, same.source_split):
            return False
        pairs.add((item.label or "", same.label or ""))
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    is_numbering = is_one_to_one and all(a.isdigit() and not b.isdigit() for a, b in pairs)
    return is_numbering or all(label == name for label, name in pairs)
