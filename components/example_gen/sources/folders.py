"""`<class>/**/<image>`, perhaps under split folders."""

from collections import defaultdict

from components.core.recipe.data import Data
from components.example_gen.item import Item
from components.example_gen.sources import csv_table
from components.example_gen.sources.listing import Listing, unlabelled
from components.example_gen.sources.split_names import split_in, split_named
from components.example_gen.sources.tree import Tree


def fits(tree: Tree, data: Data) -> bool:
    tops = {folder.lower() for folder in tree.folders if "/" not in folder}
    # Pet and VOC keep masks beside their photos, and those are no classes.
    if "annotations" in tops and tops & {"images", "jpegimages", "data"}:
        return False
    classes = {
        _below(top, path).partition("/")[0]
        for top, paths in _by_split(tree).items()
        for path in paths
        if "/" in _below(top, path)
    }
    return len(classes) > 1


def _by_split(tree: Tree) -> dict[str, list[str]]:
    """The images of each split's folder, or all under "" where there are none."""
    by_top = defaultdict(list)
    for path in tree.images:
        if "/" in path:
            by_top[path.partition("/")[0]].append(path)
    splits = {top: split for top in by_top if (split := split_in(top))}
    nested = any(path.count("/") > 1 for top in splits for path in by_top[top])
    several = "train" in splits.values() and len(set(splits.values())) > 1
    # One folder called train or test among others is a class: trains are things too.
    if not (by_top and all(map(split_named, by_top))) and not (
        several and (nested or len(splits) == len(by_top))
    ):
        return {"": tree.images}
    grouped = {}
    for top in splits:
        # Archives often unpack as train/train/.
        doubled = all(path.startswith(f"{top}/{top}/") for path in by_top[top])
        grouped[f"{top}/{top}" if doubled else top] = by_top[top]
    return grouped


def _below(top: str, path: str) -> str:
    return path.removeprefix(f"{top}/")


def read(tree: Tree, data: Data) -> Listing:
    table = csv_table.items(tree, data, data.labels) if data.labels else []
    given = {item.path: item.label for item in table}
    items = [item for item in table if item.size < 0]
    by_split = _by_split(tree)
    for top, paths in by_split.items():
        split = split_in(top)
        own = [_item(tree, top, path, split, given) for path in paths]
        if own and split != "test" and not any(item.label for item in own):
            raise unlabelled(
                tree.full(top),
                len(paths),
                "Sort them into one folder per class, or give their labels with "
                f"--set data.labels={split or 'labels'}.csv.",
            )
        items += own
    if "" not in by_split:
        taken = {item.path for item in items}
        items += [
            tree.item(path, None).set_aside("left_out", "is in no split folder")
            for path in tree.images
            if path not in taken
        ]
    return Listing(items)


def _item(tree: Tree, top: str, path: str, split: str | None, given: dict[str, str | None]) -> Item:
    folder, slash, _ = _below(top, path).partition("/")
    item = tree.item(path, given.get(path) or (folder if slash else None), split)
    return item if item.label else item.set_aside("left_out", "is in no class folder")
