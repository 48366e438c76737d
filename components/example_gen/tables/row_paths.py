"""Finds the images that the rows of a table, a list or an annotation file name.

A name may have backslashes, another letter case, no suffix, too few leading folders, or those of
another machine. The folder that the names start from is chosen for all rows together, so that a row
whose file was deleted never takes a file of the same name from elsewhere.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from components.core.errors import InputError, some
from components.core.storage import files
from components.example_gen.folder.split_names import split_of
from components.example_gen.folder.tree import (
    Tree,
    key,
    leaves_root,
    once_per_tree,
    stem_of,
    suffix_of,
)

# The images that a row may mean, by the folder that its name would start from.
Matches = dict[str, list[str]]

_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0+)?")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio adds it.


def resolve(
    tree: Tree,
    names: Sequence[str],
    file: str,
    splits: Sequence[str | None],
    place: Callable[[int], str],
) -> list[str | None]:
    """Returns each name's image, or None. `place` words a row's place in `file` for a message."""
    near = posixpath.dirname(file)
    paths = [_normal(tree, name) for name in names]
    beside = [posixpath.join(near, path) for path in paths]
    if all(path in tree.listed for path in beside):
        return list(beside)
    matches = [_matches(tree, path, near) for path in paths]
    if not any(matches):
        matches = _by_ending_alone(tree, paths, splits)
    for split in set(splits):
        rows = [row for row, own in enumerate(splits) if own == split]
        _keep_best_bases(tree, [(paths[row], matches[row]) for row in rows], file, split)
    images: list[str | None] = []
    for row, (path, by_base) in enumerate(zip(paths, matches, strict=True)):
        left = _closest(path, by_base, near)
        if len(left) > 1:
            raise InputError(
                f"{place(row)}: {names[row]} could be any of {some(left)}. Give its folder too, "
                "or leave the others out with data.ignore."
            )
        images.append(left[0] if left else None)
    return _one_name_each(paths, images)


def _normal(tree: Tree, name: str) -> str:
    if name in tree.listed:
        return name
    path = name.strip().replace("\\", "/").removeprefix(tree.root + "/")
    return path if files.is_url(path) else posixpath.normpath(path)


def _parts(path: str) -> list[str]:
    """Returns a path's folders and stem. A stem that is a number loses its zeros, as in Excel."""
    *folders, stem = key(path).split("/")
    number = _WHOLE_NUMBER.fullmatch(stem)
    return [*folders, number[1] if number else stem]


@once_per_tree
def _index(tree: Tree, depth: int) -> dict[str, list[str]]:
    """Returns the photos by the last `depth` parts of their paths."""
    index = defaultdict(list)
    for path in tree.photos:
        index["/".join(_parts(path)[-depth:])].append(path)
    return index


def names_an_image(tree: Tree, name: str) -> bool:
    """Says whether some image has the stem of this name."""
    plain = _without_upload_prefix(name.strip().replace("\\", "/"))
    return tree.has_stem(name) or _parts(plain)[-1] in _index(tree, 1)


def _ending_in(tree: Tree, parts: list[str]) -> Matches:
    by_base: Matches = {}
    for path in _index(tree, len(parts)).get("/".join(parts), ()):
        by_base.setdefault("/".join(path.split("/")[: -len(parts)]), []).append(path)
    return by_base


def _is_followed(tree: Tree, path: str) -> bool:
    """Says whether a path outside the data's folder is looked up where it points."""
    if path.startswith("s3://"):
        # Labelling tools export such addresses beside copies of the images, which need no sign-in.
        return files.is_url(tree.root) or not tree.images
    return path.startswith("gs://") or not files.is_url(path)


def _matches(tree: Tree, path: str, near: str) -> Matches:
    parts = _parts(path)
    by_base = _ending_in(tree, parts) if len(parts) < 64 else {}
    for base in (near, ""):
        exact = path if files.is_url(path) else posixpath.normpath(posixpath.join(base, path))
        is_outside = leaves_root(exact) and _is_followed(tree, exact)
        if exact in tree.listed or (is_outside and files.info(tree.full(exact))):
            by_base[base] = [exact]
    if by_base or posixpath.dirname(path) in tree.folders:
        return by_base
    for depth in range(min(len(parts) - 1, 64), 0, -1):
        # The leading folders are another machine's: what follows is a whole path of ours.
        if whole := _ending_in(tree, parts[-depth:]).get(""):
            return {"": whole}
    return {}


def _without_upload_prefix(path: str) -> str:
    return _UPLOAD_PREFIX.sub("", unquote(path).replace("?d=", "/"))


def _by_ending_alone(tree: Tree, paths: list[str], splits: Sequence[str | None]) -> list[Matches]:
    """Matches rows whose folders were all renamed, by as many of their last parts as fit most."""

    def at_depth(path: str, split: str | None, depth: int) -> Matches:
        if posixpath.dirname(path) in tree.folders:
            return {}
        forms = path, unquote(path).replace("?d=", "/"), _without_upload_prefix(path)
        by_base = next(filter(None, (_ending_in(tree, _parts(f)[-depth:]) for f in forms)), {})
        own = split or split_of(path)
        return {b: m for b, m in by_base.items() if not own or split_of(m[0]) in (own, None)}

    deepest = min(max((path.count("/") for path in paths), default=0), 8)
    attempts = [
        [at_depth(path, split, depth) for path, split in zip(paths, splits, strict=True)]
        for depth in range(max(deepest, 1), 0, -1)
    ]
    most = max(sum(map(bool, matches)) for matches in attempts)
    return next(matches for matches in attempts if 2 * sum(map(bool, matches)) >= most)


def _keep_best_bases(
    tree: Tree, rows: list[tuple[str, Matches]], file: str, split: str | None
) -> None:
    """Where two folders hold the same names, takes the less likely one away from every row."""
    sizes = Counter(base for _, by_base in rows for base in by_base)
    if len(sizes) < 2:
        return
    with_suffix = {
        base
        for path, by_base in rows
        for base, images in by_base.items()
        if suffix_of(path) in map(suffix_of, images)
    }

    near, title = posixpath.dirname(file), _words(stem_of(file))

    def evidence(base: str) -> tuple[bool, bool, bool, int]:
        own = split_of(f"{base}/")
        shared = posixpath.commonprefix([base.split("/"), near.split("/")]) if near else []
        # As `labels of set 2.csv` is for the folder `set 2`.
        is_named = any(_words(name) in title for name in base.split("/") if name)
        return bool(split) and own == split, own != "test", is_named, len(shared)

    largest = max(sizes.values())
    ranks = {
        base: (evidence(base), 2 * size > largest, base in (near, ""), base in with_suffix)
        for base, size in sizes.items()
    }
    outranked: Counter[str] = Counter()
    losers = _strays(tree, sizes, split)
    for _, by_base in rows:
        best = max((ranks[base] for base in by_base), default=None)
        for base in by_base:
            if best and ranks[base] < best:
                outranked[base] += 1
                losers.update([base] if ranks[base][0] < best[0] else [])
    losers.update(base for base, times in outranked.items() if 2 * times >= sizes[base])
    for _, by_base in rows:
        for base in losers.intersection(by_base):
            del by_base[base]


def _words(name: str) -> str:
    return " " + " ".join(re.findall(r"[^\W\d_]+|\d+", name.lower())) + " "


def _strays(tree: Tree, sizes: Counter[str], split: str | None) -> set[str]:
    """Returns the test folders that a training table hits by chance, with few of their images."""
    named: Counter[str | None] = Counter()
    for base, size in sizes.items():
        named[split_of(f"{base}/")] += size
    if split != "train" or not named["test"] or not named["train"]:
        return set()
    present = Counter(map(split_of, tree.photos))
    is_chance = 2 * named["test"] * present["train"] < named["train"] * present["test"]
    return {base for base in sizes if is_chance and split_of(f"{base}/") == "test"}


def _closest(path: str, by_base: Matches, near: str) -> list[str]:
    images = by_base.get(near) or by_base.get("") or [m for ms in by_base.values() for m in ms]
    if len(images) > 1:
        stem = key(path).rpartition("/")[2]
        images = [m for m in images if key(m).rpartition("/")[2] == stem] or images
        images = [m for m in images if suffix_of(m) == suffix_of(path)] or images
        images = [m for m in images if f"/{m}".endswith(f"/{path}")] or images
    return sorted(images)


def _one_name_each(paths: list[str], images: list[str | None]) -> list[str | None]:
    """Takes an image away from rows that name different files, unless a row names it in full."""
    names = defaultdict(set)
    for path, image in zip(paths, images, strict=True):
        names[image].add(f"/{key(path)}")

    def is_meant(path: str, image: str) -> bool:
        if len(names[image]) == 1:
            return True
        own, whole = f"/{key(path)}", f"/{key(image)}"
        return whole.endswith(own) or ("/" in image and own.endswith(whole))

    return [
        image if image and is_meant(path, image) else None
        for path, image in zip(paths, images, strict=True)
    ]
