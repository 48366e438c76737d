"""Accounts for the images that a reading doesn't use, and asks about the unexplained ones."""

import posixpath
import re
import zipfile
from collections import defaultdict

from components.core.errors import count
from components.core.images.picture import has_signature
from components.core.recipe.data import Data
from components.core.storage import files
from components.example_gen.folder.split_names import split_in, split_of
from components.example_gen.folder.tree import Tree, is_image, stem_of, suffix_of
from components.example_gen.item import Item
from components.example_gen.layouts import class_folders
from components.example_gen.listing import IGNORE, Listing, Settings

_TO_PREDICT = re.compile(r"(.*[ _-])?(pred(ict(ions?)?)?|infer(ence)?)([ _-].*)?", re.IGNORECASE)
_UNDECODED = (
    ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2 .jxl .exr .psd .svg .nii .nii.gz .fits".split()
)
_UNDECODED += ".svs .ndpi .czi .nd2 .mha .nrrd".split()
# So many stray images, or one in a hundred, are only counted.
_FEW = 3


def account_for(tree: Tree, data: Data, listing: Listing) -> None:
    """Gives every image an item, and asks where more than a few have no label."""
    if listing.record_keys:
        listing.unused_files += [*tree.images, *filter(is_image, tree.ignored)]
        return
    listing.items += tree.left_out(listing.items, f"has no place in the layout {listing.format}")
    _ask_about_undecoded(tree, listing)
    _ask_about_archives(tree, listing)
    # A recipe that names its labels or lists has said which images count.
    if not data.labels and not data.source_splits:
        _ask_about_unlabelled(tree, data, listing)
    reasons = dict.fromkeys(tree.masks.sure, "is the mask of another image")
    reasons |= dict.fromkeys(tree.illustrations, "is a picture about the data set")
    reasons |= dict.fromkeys(filter(is_image, tree.ignored), "matches data.ignore")
    taken = {item.path for item in listing.items} if reasons else set()
    listing.items += [
        tree.item(path, None).set_aside("left_out", reason)
        for path, reason in reasons.items()
        if path not in taken
    ]


def _ask_about_unlabelled(tree: Tree, data: Data, listing: Listing) -> None:
    labelled = {i.path: i for i in listing.used if i.has_labels or data.background}
    others = [i for i in listing.items if i.path not in labelled and i.status != "quarantined"]
    if not labelled or not others:
        return
    copies = {(posixpath.basename(path), item.size) for path, item in labelled.items()}
    classes, folders = listing.classes, set(map(posixpath.dirname, labelled))
    strays: list[Item] = []
    omitted: list[Item] = []
    for item in others:
        is_copy = (posixpath.basename(item.path), item.size) in copies
        if not (is_copy or item.path in tree.masks.possible or _needs_no_label(item.path, classes)):
            (omitted if posixpath.dirname(item.path) in folders else strays).append(item)
    if len(strays) > max(_FEW, len(labelled) // 100):
        listing.ask(
            f"{count(len(strays), 'image')} aren't used, since nothing labels their folders.",
            paths := [item.path for item in strays],
            {IGNORE: paths},
            *_other_readings(listing, strays),
        )
    mixed = {posixpath.dirname(item.path) for item in omitted}
    beside = sum(posixpath.dirname(path) in mixed for path in labelled)
    if len(omitted) > max(_FEW, beside) and not data.partly_labelled:
        listing.ask(
            f"{count(len(omitted), 'image')} have no label, and only {beside:,} beside them have.",
            [item.path for item in omitted],
            {"data.partly_labelled": True},
            *_other_readings(listing, omitted),
        )


def _needs_no_label(path: str, classes: set[str]) -> bool:
    """Says whether an image is named as unlabelled, or as one of a competition's test images."""
    folders = path.split("/")[:-1]
    if any(class_folders.is_unlabelled(name) or _TO_PREDICT.fullmatch(name) for name in folders):
        return True
    return "test" in (split_of(path), split_in(stem_of(path))) and classes.isdisjoint(folders)


def _other_readings(listing: Listing, items: list[Item]) -> list[Settings]:
    if listing.cuts_boxes and all(item.status == "used" for item in items):
        return [{"data.background": "background"}]
    return [{"data.format": "folders"}] * (listing.format != "folders")


def _ask_about_undecoded(tree: Tree, listing: Listing) -> None:
    """Asks about pictures in other formats, or under other suffixes, that have no readable copy."""
    by_suffix = defaultdict(list)
    for path in tree.others:
        by_suffix[".nii.gz" if path.endswith(".nii.gz") else suffix_of(path)].append(path)
    pictures = [
        path
        for suffix, paths in by_suffix.items()
        if suffix in _UNDECODED or has_signature(tree.head(paths[len(paths) // 2], 132))
        for path in paths
    ]
    listing.unused_files += pictures
    alone = [path for path in pictures if not tree.has_stem(stem_of(path))]
    folders = {posixpath.dirname(item.path) for item in listing.used} - {""} if alone else set()
    if len(alone) > _FEW or not folders.isdisjoint(map(posixpath.dirname, alone)):
        message = f"In a format or under a suffix that isn't read: {count(len(alone), 'picture')}."
        listing.ask(f"{message} To use them, save them as PNG or TIFF.", alone, {IGNORE: alone})


def _ask_about_archives(tree: Tree, listing: Listing) -> None:
    """Asks about zip files that hold other images than the folder's. A download is often kept."""
    ignored = set(map(posixpath.basename, tree.ignored))
    packed = []
    for path in (path for path in tree.others if suffix_of(path) == ".zip"):
        try:
            with files.reading(tree.full(path)) as file:
                names = map(posixpath.basename, zipfile.ZipFile(file).namelist())
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
            continue
        images = [name for name in names if is_image(name) and not name.startswith(".")]
        new = [name for name in images if not tree.has_stem(name) and name not in ignored]
        packed += [path] if len(new) > max(_FEW, len(images) / 2) else []
    listing.unused_files += packed
    message = "Some images are still in an archive. To use them, unpack it."
    listing.ask(message, packed, {IGNORE: packed})
