"""Lists a folder's images with their labels, splits and groups, and what is in doubt about them."""

import posixpath
from collections.abc import Iterable
from glob import escape
from itertools import chain

from components.core.errors import InputError, TooFewLabelsError, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen import choices, correcting, layouts, renaming
from components.example_gen.folder import archives, globs
from components.example_gen.folder.tree import Tree, is_image
from components.example_gen.item import Item
from components.example_gen.layouts import (
    groups,
    odd_images,
    own_splits,
    spellings,
    unused_images,
    unused_labels,
    wrappers,
)
from components.example_gen.listing import IGNORE, KEEP, Listing, QuestionError
from components.example_gen.tables import ignored_rows, other_columns


def list_images(tree: Tree, data: Data) -> Listing:
    """Returns the likeliest reading. Each doubt of it comes with the choices that settle it."""
    listing = choices.read_with_choices(tree, data, _read)
    for name, own in ((IGNORE, data.ignore), (KEEP, data.keep)):
        for glob in own:
            if not any(map(globs.matcher([glob], tree.wrappers), tree.listed)):
                listing.warn(f"A glob of {name} matches no file.", [glob])
    return listing


def _read(whole: Tree, data: Data) -> Listing:
    # The corrections may be kept with the data, and are no labels of its own.
    table = (data.corrections or "").removeprefix(f"{whole.root}/")
    corrected = [table] if table in whole.listed else []
    tree = whole.as_chosen(data, [f"/{escape(path)}" for path in corrected])
    try:
        listing = wrappers.read(tree, data)
        if not listing.items:
            raise _no_images(tree)
    except QuestionError:
        raise
    except InputError as error:
        lines = [*error.lines, *unused_labels.hints(tree, data, str(error))]
        kind = TooFewLabelsError if isinstance(error, TooFewLabelsError) else InputError
        raise kind(*lines) from None
    _refuse_long_labels(tree, listing)
    listing.folder = tree.root
    listing.other_files += corrected
    listing.items = _once_each(ignored_rows.without(tree, listing.items))
    if listing.format not in layouts.WHOLE_TREES:
        if not listing.record_keys:
            own_splits.apply(tree, data, listing)
        unused_labels.account_for(tree, data, listing)
    unused_images.account_for(tree, data, listing)
    listing.items.sort(key=lambda item: item.path)
    odd_images.ask(tree, data, listing)
    renaming.apply(listing, data)
    for target in data.targets if listing.format in layouts.BY_NAMES else ():
        for item in (item for item in listing.items if item.label):
            item.targets = {target.label: [str(item.label)]}
    spellings.ask(data, listing)
    groups.assign(listing, data)
    other_columns.add_slices_of_paths(listing.items, data)
    return listing


def list_reviewed_images(tree: Tree, data: Data, workspace: str) -> Listing:
    """Lists the source's images, the corrections, and the photos that were added in `review`."""
    rows = correcting.in_force(data, workspace)
    added = list(correcting.added_items(rows, workspace, data))
    try:
        listing = list_images(tree, data)
    except TooFewLabelsError:
        if not added:
            raise
        listing = Listing([], format="folders", root=tree.root, labelled_by="`cropline review`")
        listing.folder, listing.unused_files = tree.root, tree.images
        if len(tree.images) > len(added):
            message = "The data folder gives no labels, so only the reviewed photos are used."
            listing.warn(message, [tree.root])
    if any(item.source_split == "train" for item in listing.items):
        # The source's own val and test stay as they are, so that its figures compare with others'.
        for item in added:
            item.source_split = "train"
    listing.items += sorted({item.path: item for item in added}.values(), key=lambda i: i.path)
    listing.corrections, listing.workspace = rows, workspace
    return listing


def _no_images(tree: Tree) -> InputError:
    if any(map(is_image, tree.ignored)):
        return InputError(f"data.ignore leaves out all the images of {tree.root}.")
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
