"""`<class>/**/<image>`, perhaps under split folders or with split folders inside each class.

Split folders are called `train`, `val`, `valid`, `validation` or `test`, or as `seg_train` is. A
table such as `val.csv` labels a split folder that has no classes.
"""

import re
import shlex
from collections import defaultdict

from components.core.artifacts.manifest import UNLABELLED
from components.core.recipe.data import Data
from components.example_gen import choices
from components.example_gen.folder.split_names import (
    HELD_OUT,
    split_in,
    split_named,
    take_if_several,
)
from components.example_gen.folder.tree import Tree, once_per_tree
from components.example_gen.item import Item
from components.example_gen.layouts import class_folders, csv_table
from components.example_gen.listing import IGNORE, Listing, Settings, unlabelled
from components.example_gen.tables import label_columns


def fits(tree: Tree, data: Data) -> bool:
    tops = {folder.lower() for folder in tree.folders if "/" not in folder}
    # Pet and VOC keep masks beside their photos, and those are no classes.
    if "annotations" in tops and tops & {"images", "jpegimages", "data"}:
        return False
    classes = {own[0] for by_path in _by_split(tree).values() for own in by_path.values() if own}
    return len(classes) > 1


@once_per_tree
def _by_split(tree: Tree) -> dict[str, dict[str, list[str]]]:
    """Returns the folders of each image below its split's folder, which is "" if it has none."""
    by_top = defaultdict(list)
    for path in tree.photos:
        by_top[path.partition("/")[0] if "/" in path else ""].append(path)
    tops = by_top.keys() - {""}
    splits = {top: split for top in sorted(tops) if (split := split_in(top))}
    nested = any(path.count("/") > 1 for top in splits for path in by_top[top])
    several = "train" in splits.values() and len(set(splits.values())) > 1
    grouped = {}
    # One folder called train among others is a class: trains are things too.
    if not (tops and all(map(split_named, tops))) and not (
        several and (nested or len(splits) == len(tops))
    ):
        splits = {top: split for top, split in splits.items() if _is_held_out(top, by_top, tree)}
        grouped[""] = [path for path in tree.photos if path.partition("/")[0] not in splits]
    for top in splits:
        # Archives often unpack as train/train/.
        doubled = all(path.startswith(f"{top}/{top}/") for path in by_top[top])
        grouped[f"{top}/{top}" if doubled else top] = by_top[top]
    return {
        top: {path: path.removeprefix(f"{top}/").split("/")[:-1] for path in paths}
        for top, paths in grouped.items()
    }


def _is_held_out(top: str, by_top: dict[str, list[str]], tree: Tree) -> bool:
    """Says whether a folder that lies among class folders is a val or test split of them."""
    inner = {path.split("/")[1] for path in by_top[top] if path.count("/") > 1}
    is_flat_test = split_named(top) == "test" and not inner and len(by_top.keys() - {""}) > 2
    is_flat_test &= top not in tree.classes
    return split_in(top) in HELD_OUT and (is_flat_test or bool(inner & by_top.keys() - {top}))


def read(tree: Tree, data: Data) -> Listing:
    listing = Listing([], labelled_by="the folder names")
    by_split = _by_split(tree)
    by_path = {path: own for paths in by_split.values() for path, own in paths.items() if own}
    rule = data.class_folders
    if rule == "auto":
        rule = "below_first" if class_folders.are_under_initials(by_path) else "first"
    labels = {path: class_folders.class_of(own, rule) for path, own in by_path.items()}
    given = _from_tables(tree, data, listing, frozenset(filter(None, labels.values())))
    trained = {
        labels.get(p) for top in by_split if split_in(top) not in HELD_OUT for p in by_split[top]
    }
    has_held_out = any(split_in(top) in HELD_OUT for top in by_split)
    for top, paths in by_split.items():
        split = split_in(top) if top else "train" if has_held_out else None
        own = [tree.item(path, given.get(path) or labels.get(path), split) for path in paths]
        if own and split != "test" and not any(item.label for item in own):
            raise unlabelled(
                tree.full(top),
                len(paths),
                "Sort them into one folder per class, or name a table of their labels with "
                f"data.labels.{_how_to_ignore(top, data) if split == 'val' else ''}",
            )
        names = {item.label for item in own}
        # Keras' loaders need a subfolder, so people put unlabelled test images into a dummy one.
        is_dummy = split == "test" and len(names) == 1 and len(by_split) > 1 and not names & trained
        # A train of good parts alone is tested on a class that it lacks.
        _leave_out_unlabelled(tree, own, is_dummy and len(trained - {None}) > 1)
        if split == "test" and "" in by_split and names == {None}:
            _ask_about_test(listing, top, list(paths), set(filter(None, trained)))
        listing.items += own
    if set(by_split) == {""}:
        _take_inner_splits(listing.items, by_path)
    if data.class_folders == "auto" and rule == "first":
        class_folders.ask_about_first_folders(tree, listing, by_path)
    listing.items += tree.left_out(listing.items, "is in no split folder")
    return listing


def _ask_about_test(listing: Listing, folder: str, paths: list[str], classes: set[str]) -> None:
    answers: list[Settings] = [{IGNORE: paths}, {"data.rename": {folder: folder}}]
    if any(re.match("control|ref|baseline", name, re.IGNORECASE) for name in classes):
        answers.reverse()
    listing.ask(f"The folder {folder} may hold unlabelled images, or be a class.", paths, *answers)


def _how_to_ignore(folder: str, data: Data) -> str:
    setting = choices.written(IGNORE, [*data.ignore, f"{folder}/**"])
    return f" To leave them out, give --set {shlex.quote(setting)}."


def _from_tables(
    tree: Tree, data: Data, listing: Listing, classes: frozenset[str]
) -> dict[str, str | None]:
    """Returns the labels of `data.labels`, or of the tables for a flat val or test folder."""
    flat = {
        split_in(top)
        for top, paths in _by_split(tree).items()
        if len({tuple(own[:1]) for own in paths.values()}) == 1
    }
    tables = csv_table.with_labels(tree, data) if data.labels or flat & {*HELD_OUT} else []
    if data.labels and not tables:
        raise csv_table.no_table(tree, data)
    tables = [table for table in tables if data.labels or table.split in flat & {*HELD_OUT}]
    rows = []
    for table, _ in csv_table.choose(tree, tables):
        rows += csv_table.items(tree, data, listing, table)
        listing.label_files.append(table.name)
        listing.labelled_by += f" and {table.name}"
    label_columns.unify_numbers(rows, classes)
    listing.items += [item for item in rows if item.size < 0]
    return {item.path: item.label for item in rows}


def _leave_out_unlabelled(tree: Tree, items: list[Item], is_dummy: bool) -> None:
    names = {item.label for item in items if item.label}
    dummies = (names if is_dummy else class_folders.surely_unlabelled(names)) - tree.classes
    for item in items:
        if not item.label or item.label in dummies:
            item.set_aside("left_out", "is in no class folder", UNLABELLED).label = None


def _take_inner_splits(items: list[Item], by_path: class_folders.Folders) -> None:
    """Takes the splits of `<class>/<split>/`. A class with no such folders is all train."""

    def inner(item: Item, loosely: bool) -> str | None:
        names = by_path.get(item.path, ())[1:]
        return next(filter(None, map(split_in if loosely else split_named, names)), None)

    used = [item for item in items if item.status == "used"]
    # A longer name, such as test_rig, counts only where every image lies under one.
    is_loose = all(inner(item, True) for item in used)
    take_if_several(used, [inner(item, is_loose) or "train" for item in used])
