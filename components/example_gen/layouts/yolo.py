"""YOLO: a text file of boxes for each image, under `labels/` or beside the image.

The names come from `data.yaml`, `classes.txt` or `obj.names`, and the splits from the folders that
`data.yaml` names. A polygon gives the box around it. Keypoints aren't read.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import yaml

from components.core.artifacts.manifest import Doubt
from components.core.errors import InputError, count, some
from components.core.folder_names import PHOTO_FOLDER
from components.core.recipe.data import SPLITS, Data
from components.core.storage import documents, text
from components.example_gen import yolo_labels
from components.example_gen.folder.split_names import split_named, take_from_folders
from components.example_gen.folder.tree import Tree, key, once_per_tree, suffix_of
from components.example_gen.layouts import sidecars
from components.example_gen.listing import Listing
from components.example_gen.tables import split_lists

_NAMES_FILE = re.compile(r"(.*/)?([^/]*\.names|_darknet\.labels|_?(classes|labels)\.txt)", re.I)
_LABEL_FOLDER = re.compile(r"(yolo[ _-]?)?(labels?|annotations?)", re.IGNORECASE)
_SAMPLE = 50


def place_of(path: str) -> str:
    """Returns what an image and its label file share: the path without `images` and `labels`."""
    *folders, name = path.split("/")
    is_either = (PHOTO_FOLDER.fullmatch(f) or _LABEL_FOLDER.fullmatch(f) for f in folders)
    kept = [folder for folder, dropped in zip(folders, is_either, strict=True) if not dropped]
    return key("/".join([*kept, name[:-4] if suffix_of(name) == ".txt" else name]))


@once_per_tree
def label_files_of(tree: Tree) -> dict[str, str]:
    """Returns the label file of each image that has one, if those files are YOLO's."""
    texts = [path for path in tree.sidecars if suffix_of(path) == ".txt"]
    filled = [path for path in texts if tree.listed[path].size]
    sample = filled[:: len(filled) // _SAMPLE + 1]
    if 2 * sum(yolo_labels.has_objects(text.decode(tree.head(p))) for p in sample) <= len(sample):
        return {}
    by_place = {place_of(path): path for path in texts}
    beside = {key(path[:-4]): path for path in texts}
    pairs = {
        image: beside.get(key(image)) or by_place.get(place_of(image)) for image in tree.photos
    }
    # Where folders have names of their own, the files' names pair them.
    if free := set(texts) - set(pairs.values()):
        pairs |= {i: path for i, path in sidecars.pair(tree, sorted(free)).items() if not pairs[i]}
    return {image: path for image, path in pairs.items() if path}


def fits(tree: Tree, data: Data) -> bool:
    return not data.labels and bool(label_files_of(tree))


def read(tree: Tree, data: Data) -> Listing:
    labels = label_files_of(tree)
    if not labels:
        raise InputError(
            f"{tree.root} has no YOLO labels: a text file named as each image, under labels/ or "
            "beside it, with a class number and four fractions a line."
        )
    items = [tree.annotate(tree.item(path, None), labels.get(path)) for path in tree.photos]
    listing = Listing(items, cuts_boxes=True, one_class_per_image=False)
    settings = dict(_settings(tree))
    names = _class_names(tree, settings)
    for folder in sorted({posixpath.dirname(path) for path in labels.values()}):
        if nearest := _nearest(tree, names, folder):
            listing.numbered_classes[folder] = names[nearest]
            listing.label_files += [nearest] * (nearest not in listing.label_files)
    named_by = f", named by {some(listing.label_files)}" if listing.label_files else ""
    listing.labelled_by = count(len(labels), "YOLO text file") + named_by
    if not names:
        listing.warn(
            "No data.yaml or classes.txt names the classes, so their numbers do.",
            list(labels.values())[:1],
        )
    listing.other_files = [*labels.values(), *names, *settings]
    for path in sorted(settings, key=lambda path: (path.count("/"), path)):
        if not data.source_splits and _take_splits(tree, listing, path, settings[path]):
            return listing
    take_from_folders(items)
    return listing


def doubts_of_names(listing: Listing, classes: list[str]) -> list[Doubt]:
    """Warns where a list of names may start with a title, which would shift every class."""
    lists = [path for path in listing.label_files if _NAMES_FILE.fullmatch(path)]
    for names in filter(None, set(listing.numbered_classes.values())) if lists else ():
        if len(classes) > 1 and names[0] in classes and names[-1] not in classes:
            message = (
                f"Class 0 is read as {names[0]!r}, and the last name, {names[-1]!r}, has no box. "
                "If the list of names starts with a title, remove that."
            )
            return [Doubt.of(message, lists)]
    return []


def _settings(tree: Tree) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields Ultralytics' data.yaml and Darknet's obj.data, under any such name."""
    for path in tree.listed:
        if suffix_of(path) == ".data" and tree.listed[path].size < 1 << 16:
            yield path, dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", tree.read_text(path)))
        elif suffix_of(path) in (".yaml", ".yml") and re.search(
            r"(?mi)^[ \t]*names[ \t]*:", source := tree.read_text(path)
        ):
            try:
                # Every value stays text, so that a class may be called no or 007.
                values = documents.parse_yaml(source, tree.full(path), yaml.BaseLoader)
            except (yaml.YAMLError, ValueError, OverflowError) as error:
                cause = " ".join(str(error).split())
                raise InputError(f"{tree.full(path)} is not valid YAML: {cause}") from None
            if isinstance(values, dict):
                yield path, {name.lower(): value for name, value in values.items()}


def _class_names(tree: Tree, settings: dict[str, dict[str, Any]]) -> dict[str, tuple[str, ...]]:
    """Returns the classes in order, by the file that lists them. A data.yaml outranks the rest."""
    by_file = {}
    for path, values in settings.items():
        names = values.get("names")
        if "kpt_shape" in values:
            raise InputError(f"{tree.full(path)} is for keypoints. Export the boxes alone.")
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                raise InputError(f"{tree.full(path)} must number its names 0, 1, 2 and so on.")
            names = [names[str(number)] for number in range(len(names))]
        if isinstance(names, list):
            if not all(isinstance(name, str) for name in names):
                raise InputError(f"{tree.full(path)} must have one text for each of its names.")
            by_file[path] = tuple(map(text.name, names))
    if by_file:
        return by_file
    return {path: _lines(tree, path) for path in tree.listed if _NAMES_FILE.fullmatch(path)}


def _lines(tree: Tree, path: str) -> tuple[str, ...]:
    lines = [line.strip().rstrip(",;").strip('"') for line in tree.read_text(path).split("\n")]
    names = [text.name(line) for line in lines if line and not line.startswith("# ")]
    numbered = [re.fullmatch(rf"{n}[\s:,;]+(.+)", name) for n, name in enumerate(names)]
    return tuple(match[1] for match in numbered if match) if all(numbered) else tuple(names)


def _nearest(tree: Tree, names: dict[str, tuple[str, ...]], folder: str) -> str | None:
    """Returns the file of class names that is closest to a folder of labels."""

    def closeness(path: str) -> tuple[int, int]:
        own = path.split("/")[:-1]
        return len(posixpath.commonprefix([own, folder.split("/")])), -len(own)

    best = max(map(closeness, names), default=None)
    nearest = [path for path in names if closeness(path) == best]
    if len({names[path] for path in nearest}) > 1:
        raise InputError(f"{some(map(tree.full, nearest))} name different classes. Remove one.")
    return next(iter(nearest), None)


def _take_splits(tree: Tree, listing: Listing, path: str, values: dict[str, Any]) -> bool:
    """Takes the splits from the folders or lists that a settings file names, if they are there."""
    by_split: dict[str, set[str]] = {}
    lists = []
    for name, entries in values.items():
        split = split_named(name)
        for entry in (entries if isinstance(entries, list) else [entries]) if split else ():
            place = _located(tree, str(entry), posixpath.dirname(path), str(values.get("path", "")))
            if split and place in tree.folders:
                images = {p for p in tree.photos if p.startswith(f"{place}/")}
                by_split.setdefault(split, set()).update(images)
            elif split and place:
                lists.append(place)
                lines = split_lists.lines_of(tree, place, split)
                by_split.setdefault(split, set()).update(li.image for li in lines if li.image)
    listing.other_files += lists
    # Ultralytics demands a val, so people who have none name train again.
    train = by_split.get("train", set())
    held_out = {s: by_split[s] for s in SPLITS[1:] if by_split.get(s) not in (None, set(), train)}
    if not train or not held_out:
        return False
    if held_out.get("test") == held_out.get("val"):
        del held_out["test"]
    splits = {image: s for s, images in {"train": train, **held_out}.items() for image in images}
    for item in listing.items:
        item.source_split = splits.get(item.path)
        if not item.source_split:
            item.set_aside("left_out", f"is in no split of {path}")
    listing.split_files = [path, *lists]
    return True


def _located(tree: Tree, entry: str, near: str, root: str) -> str | None:
    """Returns the folder or list that an entry means, whatever machine it was written on.

    The entry starts at `root`, which is the file's `path`.
    """
    own, above = (re.findall(r"[^/\\]*[^/\\.][^/\\]*", written) for written in (entry, root))
    if not own:
        return None
    parts = above + own
    for start in range(len(parts)):
        # `test/images` that is gone must not become `images`.
        if start > len(above) and split_named(parts[start - 1]):
            break
        for base in (near, ""):
            place = posixpath.join(base, *parts[start:])
            if place in tree.folders or place in tree.listed:
                return place
    # The folder that `path` names may have been renamed.
    ending = [folder for folder in tree.folders if folder.endswith("/".join(["", *own]))]
    return ending[0] if len(ending) == 1 else None
