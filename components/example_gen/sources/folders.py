"""`<class>/**/<image>`, perhaps under split folders."""

from collections import defaultdict

from components.example_gen.item import Item
from components.example_gen.sources import csv_table
from components.example_gen.sources.listing import Listing, unlabelled
from components.example_gen.sources.tree import Tree, split_named
from components.recipe.data import Data

_LOOSE = "is in no class folder"


def fits(tree: Tree, data: Data) -> bool:
    tops = {folder.lower() for folder in tree.folders if "/" not in folder}
    # Pet and VOC keep masks beside their photos, and those are no classes.
    if "annotations" in tops and tops & {"images", "jpegimages", "data"}:
        return False
    classes = {
        path.partition("/")[0]
        for paths in _by_split(tree).values()
        for path in paths
        if "/" in path
    }
    return len(classes) > 1


def _by_split(tree: Tree) -> dict[str, list[str]]:
    """The images' paths below each split folder, or all under "" where there are none."""
    below = defaultdict(list)
    for path in tree.images:
        top, slash, rest = path.partition("/")
        below[top if slash else ""].append(rest or top)
    tops = [top for top in below if top]
    splits = [top for top in tops if split_named(top)]
    nested = [top for top in splits if any("/" in path for path in below[top])]
    # One folder called train or test among others is a class: trains are things too.
    if splits and (splits == tops or (len(splits) > 1 and nested)):
        return {top: below[top] for top in splits}
    return {"": tree.images}


def read(tree: Tree, data: Data) -> Listing:
    table = csv_table.items(tree, data, data.labels) if data.labels else []
    given = {item.path: item.label for item in table}
    items = [item for item in table if item.size < 0]
    by_split = _by_split(tree)
    for top, paths in by_split.items():
        split = split_named(top)
        found = [_item(tree, top, path, split, given) for path in paths]
        if found and split != "test" and not any(item.label for item in found):
            raise unlabelled(
                tree.full(top),
                len(paths),
                "Sort them into one folder per class, or give their labels with "
                f"--set data.labels={top or 'labels'}.csv.",
            )
        items += found
    if "" not in by_split:
        items += [
            tree.item(path, None).set_aside("left_out", "is in no split folder")
            for path in tree.images
            if path.partition("/")[0] not in by_split
        ]
    return Listing(items)


def _item(
    tree: Tree, top: str, below: str, split: str | None, given: dict[str, str | None]
) -> Item:
    path = f"{top}/{below}" if top else below
    label = given.get(path) or (below.partition("/")[0] if "/" in below else None)
    item = tree.item(path, label, split)
    return item if item.label else item.set_aside("left_out", _LOOSE)
