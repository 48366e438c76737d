"""Accounts for the images that a reading doesn't use, and asks about the unexplained ones.

These are left out and counted, and stop nothing: unlabelled test images, folders such as
`unlabeled/` or `pred/`, copies of used images, a cover picture, a README's figures, and masks.
"""

import posixpath
import re
import zipfile
from collections import defaultdict

from components.core.errors import count
from components.core.images.picture import has_signature
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen.folder import illustrations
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
# Nobody draws a box on a good part. So it is doubtful if more than one image has no box for every
# so many that have.
_BOXED_FOR_ONE_BARE = 4
_VOC_OBJECT = re.compile(r"<(\w+:)?object[\s>]", re.IGNORECASE)
_MOST_READ_IN_VAIN = 20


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
    if listing.cuts_boxes:
        _ask_about_boxless(tree, data, listing)
    reasons = dict.fromkeys(tree.masks.sure, "is the mask of another image")
    reasons |= dict.fromkeys(tree.illustrations.sure, "is a picture about the data set")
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
        paths = [item.path for item in strays]
        ignore: list[Settings] = [{IGNORE: paths}]
        readings = _other_readings(listing, strays, folders)
        # Nobody draws a box on a good part.
        are_good = class_folders.has_good({posixpath.basename(posixpath.dirname(p)) for p in paths})
        listing.ask(
            f"{count(len(strays), 'image')} aren't used, since nothing labels their folders.",
            paths,
            *(readings + ignore if are_good and listing.cuts_boxes else ignore + readings),
        )
    mixed = {posixpath.dirname(item.path) for item in omitted}
    beside = sum(posixpath.dirname(path) in mixed for path in labelled)
    may_be_good = listing.cuts_boxes and all(item.status == "used" for item in omitted)
    most = beside // _BOXED_FOR_ONE_BARE if may_be_good else beside
    if len(omitted) > max(_FEW, most) and not data.partly_labelled:
        listing.ask(
            f"{count(len(omitted), 'image')} have no label, and {beside:,} beside them have.",
            [item.path for item in omitted],
            {"data.partly_labelled": True},
            *_other_readings(listing, omitted, folders),
        )


def _ask_about_boxless(tree: Tree, data: Data, listing: Listing) -> None:
    """Asks where many images of some folders are annotated, and yet have no box to cut."""
    annotated = [i for i in listing.used if i.label is None and i.has_labels]
    annotated = [item for item in annotated if item.source_split != "test"]
    listed = [item for item in annotated if item.listed_annotation]
    listed = [item for item in listed if not any(own.corners for own in item.listed_objects)]
    flagged = [item for item in listed if item.listed_objects]
    empty = [item for item in listed if not item.listed_objects]
    empty = [] if data.background else empty + _with_empty_files(tree, annotated)
    if len(paths := {item.path for item in flagged + empty}) <= _FEW:
        return
    folders = set(map(posixpath.dirname, paths))
    beside = sum(posixpath.dirname(item.path) in folders for item in annotated) - len(paths)
    most = max(beside // _BOXED_FOR_ONE_BARE, len(annotated) // 100)
    if len(paths) <= most or len(paths) == len(annotated):
        return
    for items, reason in ((flagged, "has no usable box"), (empty, "has no object")):
        for item in items:
            item.set_aside("left_out", reason)
    answers: list[Settings] = [{"crop.mode": "whole"}] if flagged else []
    answers += [{"data.background": "background"}] if len(empty) > len(flagged) else []
    if not data.partly_labelled:
        message = f"{count(len(paths), 'image')} have no box, and {beside:,} beside them have."
        listing.ask(message, sorted(paths), *answers, {"data.partly_labelled": True})


def _with_empty_files(tree: Tree, items: list[Item]) -> list[Item]:
    """Returns those whose VOC or YOLO file has no object. Only the smallest files are read."""
    empty, in_vain = [], 0
    for item in sorted((i for i in items if i.annotation), key=lambda i: i.annotation_size):
        source = text.decode(tree.head(str(item.annotation))).strip()
        is_xml = suffix_of(str(item.annotation)) == ".xml"
        if source.endswith(">") and not _VOC_OBJECT.search(source) if is_xml else not source:
            empty.append(item)
            in_vain = 0
        elif (in_vain := in_vain + 1) == _MOST_READ_IN_VAIN:
            break
    return empty


def _needs_no_label(path: str, classes: set[str]) -> bool:
    """Says whether an image is named as unlabelled, or as one of a competition's test images."""
    folders = path.split("/")[:-1]
    if any(class_folders.is_unlabelled(name) or _TO_PREDICT.fullmatch(name) for name in folders):
        return True
    return "test" in (split_of(path), split_in(stem_of(path))) and classes.isdisjoint(folders)


def _other_readings(listing: Listing, items: list[Item], labelled: set[str]) -> list[Settings]:
    """`labelled` has the folders of the images that have labels."""
    by_folders: list[Settings] = [{"data.format": "folders"}] * (listing.format != "folders")
    if listing.cuts_boxes and all(item.status == "used" for item in items):
        are_classes = not class_folders.is_storage(map(posixpath.basename, labelled - {""}))
        return [{"data.background": "background"}, *by_folders * are_classes]
    return by_folders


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
    # Logos and diagrams are often drawings.
    tops = {"", *tree.wrappers} if alone else set()
    drawings = {p for p in alone if suffix_of(p) == ".svg" and posixpath.dirname(p) in tops}
    drawings.update(p for p in alone if illustrations.is_in_docs(p))
    alone = [path for path in alone if path not in drawings or posixpath.dirname(path) in folders]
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
