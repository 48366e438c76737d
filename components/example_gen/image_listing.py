"""Lists a folder's images with their labels, splits and groups, and what is in doubt about them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from components.core.errors import InputError, TooFewLabelsError, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen import correcting, corrections, layouts
from components.example_gen.folder import archives
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Item
from components.example_gen.layouts import LAYOUTS, groups, own_splits, unused
from components.example_gen.listing import Listing
from components.example_gen.tables import other_columns

_MOST_WRAPPERS = 4


def list_images(tree: Tree, data: Data) -> Listing:
    try:
        listing = _read_unwrapped(tree, data)
        if not listing.items:
            raise _no_images(tree)
    except InputError as error:
        lines = [*error.lines, *unused.hints(tree, data, str(error))]
        kind = TooFewLabelsError if isinstance(error, TooFewLabelsError) else InputError
        raise kind(*lines) from None
    _refuse_long_labels(tree, listing)
    listing.items = _once_each(listing.items)
    if listing.format not in layouts.WHOLE_TREES:
        if not listing.record_keys:
            own_splits.apply(tree, data, listing)
        unused.add_doubts(tree, data, listing)
    _doubt_spellings(listing)
    groups.assign(listing, data)
    other_columns.add_slices_of_paths(listing.items, data)
    return listing


def list_reviewed_images(tree: Tree, data: Data, workspace: str) -> Listing:
    """Lists the source's images, the corrections, and the photos that were added in `review`."""
    rows = corrections.load(corrections.location(data, workspace), bool(data.corrections))
    added = list(correcting.added_items(rows, workspace, data))
    try:
        listing = list_images(tree, data)
    except TooFewLabelsError:
        if not added:
            raise
        listing = Listing([], format="folders", root=tree.root, labelled_by="`cropline review`")
        if len(tree.images) > len(added):
            message = "The data folder gives no labels, so only the reviewed photos are used."
            listing.doubt(message, [tree.root])
    if any(item.source_split == "train" for item in listing.items):
        # The source's own val and test stay as they are, so that its figures compare with others'.
        for item in added:
            item.source_split = "train"
    listing.items += sorted({item.path: item for item in added}.values(), key=lambda i: i.path)
    listing.corrections, listing.workspace = rows, workspace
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
        tags = chain(*(item.targets or {}).values())
        check([item.label, *(drawn.name for drawn in item.listed_objects), *tags], item.path)


def _once_each(items: list[Item]) -> list[Item]:
    """Sorts the items by path, and drops the lines that a list or table repeats."""
    distinct = {(item.path, item.label or "", item.source_split or ""): item for item in items}
    return [distinct[name] for name in sorted(distinct)]


def _doubt_spellings(listing: Listing) -> None:
    """Warns of classes that differ only in letter case or in a number's zeros."""
    spellings = defaultdict(set)
    for label in listing.classes:
        # Single letters are classes in both cases, as in handwriting.
        plain = label.casefold() if len(label) > 1 else label
        spellings[plain.lstrip("0") if plain.isdigit() else plain].add(label)
    alike = [" and ".join(sorted(own)) for own in spellings.values() if len(own) > 1]
    listing.doubt("Some classes differ only in their spelling, and are kept apart.", sorted(alike))
