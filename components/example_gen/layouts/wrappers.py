"""Reads a data set that lies one or more folders down, as archives unpack."""

import posixpath
from collections.abc import Callable
from typing import Any

from components.core.recipe.data import Data
from components.example_gen import layouts
from components.example_gen.folder.tree import Tree
from components.example_gen.layouts import LAYOUTS, class_folders
from components.example_gen.listing import IGNORE, Listing, Question, QuestionError

_MOST_WRAPPERS = 4
_KEYS_WITH_PATHS = (IGNORE, "data.labels", "data.source_splits")


def with_whole_paths(tree: Tree, data: Data) -> Data:
    """Completes the recipe's paths that start inside a wrapper folder."""

    def whole(path: str) -> str:
        places = (posixpath.join(folder, path) for folder in ("", *tree.wrappers))
        return next((place for place in places if place in tree.listed), path)

    return _with_paths(data, whole)


def _with_paths(data: Data, change: Callable[[str], str]) -> Data:
    paths = {"labels": data.labels, "source_splits": data.source_splits}
    changes = {name: _changed(value, change) for name, value in paths.items() if value}
    return data.model_copy(update=changes)


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _changed(own, change) for name, own in value.items()}
    if isinstance(value, str):
        return change(value)
    return type(value)(_changed(own, change) for own in value)


def _inside(data: Data, folder: str) -> Data:
    return _with_paths(data, lambda path: path.removeprefix(f"{folder}/"))


def read(tree: Tree, data: Data) -> Listing:
    """Reads the folder, or the one inside it that holds all the images."""
    wrapper = _wrapper(tree, data)
    if not wrapper:
        return layouts.read(tree, data)
    inner, prefix = tree.below(wrapper), f"{wrapper}/"

    def whole(path: str) -> str:
        is_path = path in inner.listed or path in inner.folders or path.startswith("../")
        return posixpath.normpath(prefix + path) if is_path else path

    try:
        listing = layouts.read(inner, _inside(data, wrapper))
    except QuestionError as error:
        error.question = _as_seen_from_outside(error.question, whole)
        raise
    tree.faults |= {prefix + path: fault for path, fault in inner.faults.items()}
    for item in listing.items:
        item.path = whole(item.path)
        item.annotation = item.annotation and prefix + item.annotation
    for paths in (
        listing.label_files,
        listing.split_files,
        listing.other_files,
        listing.unused_files,
    ):
        paths[:] = map(whole, paths)
    numbered = listing.numbered_classes.items()
    listing.numbered_classes = {(prefix + folder).rstrip("/"): names for folder, names in numbered}
    listing.questions = [_as_seen_from_outside(question, whole) for question in listing.questions]
    listing.items += tree.left_out(listing.items, f"is outside the data set in {prefix}")
    listing.root = tree.root
    return listing


def _as_seen_from_outside(question: Question, whole: Callable[[str], str]) -> Question:
    answers = [
        answer | {key: _changed(answer[key], whole) for key in _KEYS_WITH_PATHS if key in answer}
        for answer in question.answers
    ]
    return question._replace(paths=list(map(whole, question.paths)), answers=answers)


def _wrapper(tree: Tree, data: Data, depth: int = _MOST_WRAPPERS) -> str:
    """Returns the only folder with images, if a layout is found in it that isn't found here."""
    tops = {path.partition("/")[0] for path in tree.photos if "/" in path}
    loose = sum("/" not in path for path in tree.photos)
    if (
        len(tops) != 1
        or loose > max(min(3, len(tree.photos) / 5), len(tree.photos) / 10)
        or not depth
    ):
        return ""
    [top] = tops
    if data.labels and not data.labels.startswith(f"{top}/"):
        return ""
    # A lone folder of good parts is the class, whatever the names inside it.
    if data.format in ("auto", "folders") and not data.labels and class_folders.has_good([top]):
        return ""
    if data.format == "auto":
        here = set(layouts.fitting(tree, data))
        # Explicit labels inside the folder are weighed against the names that are there too.
        about = (p for p in tree.listed if p.endswith((".yaml", ".yml", ".names")))
        others = *tree.documents, *tree.sidecars, *(about if "yolo" in here else ())
        is_outside = not data.labels and any(not path.startswith(f"{top}/") for path in others)
        if here & {*layouts.WHOLE_TREES, *layouts.BY_NAMES, "voc"} or (here and is_outside):
            return ""
    elif LAYOUTS[data.format].fits(tree, data):
        return ""
    inner, data = tree.below(top), _inside(data, top)
    if deeper := _wrapper(inner, data, depth - 1):
        return f"{top}/{deeper}"
    if data.format == "auto":
        return top if {"ilsvrc", *layouts.BY_NAMES} & set(layouts.fitting(inner, data)) else ""
    return top if LAYOUTS[data.format].fits(inner, data) else ""
