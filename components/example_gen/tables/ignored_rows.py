"""Tells the rows whose image `data.ignore` leaves out from those whose image is missing."""

import posixpath
from collections import Counter, defaultdict

from components.example_gen.folder.tree import Tree, is_image, key, suffix_of
from components.example_gen.item import Item


def without(tree: Tree, items: list[Item]) -> list[Item]:
    """Drops the rows and lines whose image isn't missing, but matches `data.ignore`."""
    rows = {item.path for item in items if item.size < 0}
    if not rows or not tree.ignored:
        return items
    present = {_kind(item.path) for item in items if item.size >= 0}
    suffixes = {suffix for _, suffix in present}
    # Each way in which a row may name a folder that has images of other rows.
    places = {"/".join(f.split("/")[n:]) for f, _ in present for n in range(f.count("/") + 1)}
    by_stem = defaultdict(list)
    for path in tree.ignored:
        if is_image(path) or suffix_of(path) in suffixes:
            by_stem[key(posixpath.basename(path))].append(path)

    def may_mean(row: str, path: str) -> bool:
        if is_image(row) and suffix_of(row) in suffixes - {suffix_of(path)}:
            return False
        return posixpath.dirname(row) not in places or f"/{key(path)}".endswith(f"/{key(row)}")

    meant = {
        row: [path for path in by_stem.get(key(posixpath.basename(row)), ()) if may_mean(row, path)]
        for row in rows
    }
    # A folder of copies has the names of missing images too, among many that no such row has.
    named = Counter(map(_kind, {path for paths in meant.values() for path in paths}))
    sizes = Counter(_kind(path) for paths in by_stem.values() for path in paths)
    kinds = present | {kind for kind, size in sizes.items() if named[kind] >= 0.9 * size}
    ignored = {
        row
        for row, paths in meant.items()
        if any(_kind(p) in kinds or ("/" in row and f"/{p}".endswith(f"/{row}")) for p in paths)
    }
    return [item for item in items if item.size >= 0 or item.path not in ignored]


def _kind(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), suffix_of(path)
