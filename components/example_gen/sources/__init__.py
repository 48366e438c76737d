"""Turns a data folder into a listing of labelled images. `layouts.py` has the table of layouts."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from components.core.errors import InputError, TooFewLabelsError, count, some
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen.item import Item
from components.example_gen.sources import (
    archives,
    groups,
    layouts,
    other_columns,
    own_splits,
    table_files,
    tfds,
    unused,
    wandb_artifact,
)
from components.example_gen.sources.layouts import LAYOUTS
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.tree import Tree, suffix_of

__all__ = ["LAYOUTS"]

_ADDRESSES = {"tfds": tfds.folder_of, "wandb": wandb_artifact.folder_of}
_MOST_WRAPPERS = 4


def _is_label_file(path: str) -> bool:
    return path.lower().endswith((*table_files.SUFFIXES, ".xml")) and files.info(path) is not None


def is_address(path: str) -> bool:
    return path.startswith(tuple(f"{scheme}://" for scheme in _ADDRESSES))


def check_exists(data: Data) -> None:
    path = data.path
    if is_address(path) or files.is_folder(path):
        return
    if not files.info(path):
        raise InputError(f"The data folder {path} doesn't exist. Check the target, or data.path.")
    if not _is_label_file(path) and not archives.is_archive(path):
        raise InputError(
            f"The data folder {path} is a file, and neither a table nor a recipe, nor a zip or tar "
            "archive. Check the target, or data.path."
        )


def locate(data: Data) -> tuple[Tree, Data]:
    """Returns the source's folder, and the settings as they apply to it."""
    check_exists(data)
    scheme, _, name = data.path.partition("://")
    root = files.absolute(_ADDRESSES[scheme](name) if name and scheme in _ADDRESSES else data.path)
    if archives.is_archive(root):
        root = archives.folder_of(root, data.limits)
    elif _is_label_file(root):
        root, labels = posixpath.split(root)
        is_table = suffix_of(labels) in (".csv", ".tsv", ".xlsx") and data.format != "table"
        layout = "csv" if is_table else data.format
        data = data.model_copy(update={"labels": labels, "format": layout})
        if suffix_of(labels) in (".json", ".xml") and not Tree(root).images:
            # COCO's annotations/ lies beside the folders of images.
            root, folder = posixpath.split(root)
            data = data.model_copy(update={"labels": f"{folder}/{labels}"})
    return Tree(root, data.limits), data


def read_tree(tree: Tree, data: Data) -> Listing:
    try:
        listing = _read_unwrapped(tree, data)
        if not listing.items:
            raise _no_images(tree)
    except InputError as error:
        lines = [*error.lines, *unused.sentences(tree, data, str(error))]
        kind = TooFewLabelsError if isinstance(error, TooFewLabelsError) else InputError
        raise kind(*lines) from None
    _refuse_long_labels(tree, listing)
    listing.items = _once_each(listing.items)
    if listing.format not in layouts.WHOLE_TREES:
        if not listing.record_keys:
            own_splits.take(tree, data, listing)
        _doubt_unused_files(tree, data, listing)
    _doubt_spellings(listing)
    groups.assign(listing, data)
    other_columns.add_slices_of_paths(listing.items, data)
    return listing


def _read_unwrapped(tree: Tree, data: Data) -> Listing:
    """Reads the folder, or the one inside it that holds all the images, as archives unpack."""
    wrapper = _wrapper(tree, data)
    if not wrapper:
        return layouts.read(tree, data)
    inner, prefix = tree.below(wrapper), f"{wrapper}/"
    listing = layouts.read(inner, data)
    tree.faults |= {prefix + path: fault for path, fault in inner.faults.items()}
    for item in listing.items:
        if item.path in inner.listed or item.path.startswith("../"):
            item.path = posixpath.normpath(prefix + item.path)
        item.annotation = item.annotation and prefix + item.annotation
    for paths in (listing.label_files, listing.split_files, listing.other_files):
        paths[:] = [prefix + path for path in paths]
    numbered = listing.numbered_classes.items()
    listing.numbered_classes = {(prefix + folder).rstrip("/"): names for folder, names in numbered}
    beside = (tree.item(path, None) for path in tree.images if not path.startswith(prefix))
    listing.items += [item.set_aside("left_out", f"is not in {prefix}") for item in beside]
    listing.root = tree.root
    return listing


def _wrapper(tree: Tree, data: Data, depth: int = _MOST_WRAPPERS) -> str:
    """Returns the only folder with images, if a layout is found in it that isn't found here."""
    tops = {path.partition("/")[0] for path in tree.photos if "/" in path}
    loose = sum("/" not in path for path in tree.photos)
    if len(tops) != 1 or 10 * loose > len(tree.photos) or data.labels or not depth:
        return ""
    [top] = tops
    if data.format == "auto":
        here = set(layouts.fitting(tree, data))
        # Explicit labels inside the folder are weighed against the names that are there too.
        is_outside = any(not path.startswith(f"{top}/") for path in tree.documents + tree.sidecars)
        if here & {*layouts.WHOLE_TREES, *layouts.BY_NAMES, "voc"} or (here and is_outside):
            return ""
    elif LAYOUTS[data.format].fits(tree, data):
        return ""
    inner = tree.below(top)
    if deeper := _wrapper(inner, data, depth - 1):
        return f"{top}/{deeper}"
    if data.format == "auto":
        return top if {"ilsvrc", *layouts.BY_NAMES} & set(layouts.fitting(inner, data)) else ""
    return top if LAYOUTS[data.format].fits(inner, data) else ""


def _no_images(tree: Tree) -> InputError:
    held = f"has no images, only {some(tree.listed)}" if tree.listed else "is empty"
    if archive := next((p for p in tree.listed if p.lower().endswith(archives.SUFFIXES)), None):
        return InputError(f"{tree.root} {held}. To read an archive, give it: {tree.full(archive)}.")
    return TooFewLabelsError(
        f"{tree.root} {held}. Put the images in one folder per class, such as "
        f"{posixpath.basename(tree.root)}/cats/1.jpg."
    )


def _refuse_long_labels(tree: Tree, listing: Listing) -> None:
    def check(labels: Iterable[object], image: str = "") -> None:
        for label in labels:
            if isinstance(label, str) and (fault := text.label_fault(label)):
                source = some(map(tree.full, listing.label_files + listing.other_files))
                whose = f" It is that of {image}." if image else ""
                raise InputError(f"{source or tree.root} {fault}.{whose}")

    check(listing.class_names.values())
    check(chain(*listing.numbered_classes.values()))
    check(listing.record_keys.classes if listing.record_keys else ())
    for item in listing.items:
        objects = item.listed_annotation.objects if item.listed_annotation else ()
        tags = chain(*(item.targets or {}).values())
        check([item.label, *(drawn.name for drawn in objects), *tags], item.path)


def _once_each(items: list[Item]) -> list[Item]:
    """Sorts the items by path, and drops the lines that a list or table repeats."""
    distinct = {(item.path, item.label or "", item.source_split or ""): item for item in items}
    return [distinct[name] for name in sorted(distinct)]


def _doubt_unused_files(tree: Tree, data: Data, listing: Listing) -> None:
    used = {*listing.label_files, *listing.split_files, *listing.other_files}
    used.update(item.annotation for item in listing.items if item.annotation)
    paths = unused.label_files(tree, used)
    for path in paths if listing.format in layouts.BY_NAMES else ():
        if data.format == "auto" and unused.is_broken_coco(tree, path):
            raise InputError(
                f"{tree.faults[path]} Mend it or, to take the labels from {listing.labels_from}, "
                f"set data.format={listing.format}."
            )
    source = f"The labels are from {listing.labels_from}."
    for path in (path for path in paths if path in tree.faults):
        listing.doubt(f"A file may be labels, and isn't used. {tree.faults[path]}", [path])
    sound = [path for path in paths if path not in tree.faults]
    listing.doubt(
        f"Not used, though they may be labels or splits: {count(len(sound), 'file')}. {source} "
        "Choose others with data.labels, data.format or data.source_splits.",
        sound,
    )
    for own in unused.sidecars(tree, used):
        kind = f"{count(len(own), suffix_of(own[0]) + ' file')} named for an image"
        listing.doubt(f"Not used, though they may be labels: {kind}. {source}", own)
    unread = unused.unread_images(tree)
    message = f"In a format that cropline doesn't decode: {count(len(unread), 'picture')}."
    listing.doubt(f"{message} Convert them to PNG, TIFF or JPEG.", unread)


def _doubt_spellings(listing: Listing) -> None:
    """Warns of classes that differ only in letter case or in a number's zeros."""
    spellings = defaultdict(set)
    for label in listing.classes:
        # Single letters are classes in both cases, as in handwriting.
        plain = label.casefold() if len(label) > 1 else label
        spellings[plain.lstrip("0") if plain.isdigit() else plain].add(label)
    alike = [" and ".join(sorted(own)) for own in spellings.values() if len(own) > 1]
    listing.doubt("Some classes differ only in their spelling, and are kept apart.", sorted(alike))
