"""Finds the files that look like labels or splits, and that the reading has not used."""

import re
from collections import defaultdict
from collections.abc import Collection

from components.core.errors import InputError, count
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.folder import archives
from components.example_gen.folder.split_names import split_in
from components.example_gen.folder.tree import Tree, is_image, stem_of, suffix_of
from components.example_gen.layouts import BY_NAMES, voc, yolo
from components.example_gen.listing import Listing

_NAMED_AS_LABELS = re.compile(r"label|annot|annos|split|setid|ground.?truth|(^|_)gt(_|$)")
# A bare list of all the images says nothing of them.
_INDEX = re.compile(r"default|index|(all|image|file)?_?(list|files|images|names)?")
# Formats that cropline can't look into.
_OPAQUE = (
    ".xls .xlsm .ods .numbers .mat .npy .npz .pkl .pickle .h5 .feather .arrow .db .sqlite".split()
)
_SPREADSHEETS = (".xls", ".xlsm", ".ods", ".numbers")
_COCO_KEYS = re.compile(r'"(category_id|image_id|file_name|categories|bbox)"', re.IGNORECASE)
_UNREAD_IMAGES = (
    ".dcm .dng .cr2 .cr3 .nef .arw .raf .orf .rw2 .jxl .exr .psd .svg .nii .fits".split()
)


def add_doubts(tree: Tree, data: Data, listing: Listing) -> None:
    used = {*listing.label_files, *listing.split_files, *listing.other_files}
    used.update(item.annotation for item in listing.items if item.annotation)
    paths = _label_files(tree, used)
    for path in paths if listing.format in BY_NAMES else ():
        if data.format == "auto" and _is_broken_coco(tree, path):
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
    for own in _sidecars(tree, used):
        kind = f"{count(len(own), suffix_of(own[0]) + ' file')} named for an image"
        listing.doubt(f"Not used, though they may be labels: {kind}. {source}", own)
    unread = _unread_images(tree)
    message = f"In a format that cropline doesn't decode: {count(len(unread), 'picture')}."
    listing.doubt(f"{message} Convert them to PNG, TIFF or JPEG.", unread)


def _label_files(tree: Tree, used: Collection[str] = ()) -> list[str]:
    """Returns the files that look like the labels or splits of many images."""
    used = set(used)
    tables = [p for p in tree.documents if p not in used and _looks_like_labels(tree, p)]
    opaque = [
        path
        for path in tree.listed
        if path.lower().endswith(tuple(_OPAQUE)) and not tree.has_stem(stem_of(path))
        if suffix_of(path) in _SPREADSHEETS or _NAMED_AS_LABELS.search(stem_of(path).lower())
    ]
    packed = [
        path
        for path in tree.listed
        if path.lower().endswith(archives.SUFFIXES) and path.partition(".")[0] not in tree.folders
        if split_in(stem_of(path)) or _NAMED_AS_LABELS.search(path.lower())
    ]
    return tables + opaque + packed


def _sidecars(tree: Tree, used: Collection[str]) -> list[list[str]]:
    """Returns the files that are named for an image each, for each suffix that isn't used."""
    by_suffix = defaultdict(list)
    for path in tree.sidecars:
        by_suffix[suffix_of(path)].append(path)
    used = set(used)
    return [paths for paths in by_suffix.values() if used.isdisjoint(paths)]


def _unread_images(tree: Tree) -> list[str]:
    """Returns the pictures in formats that aren't decoded, and that have no readable copy."""
    paths = (path for path in tree.listed if path.lower().endswith(tuple(_UNREAD_IMAGES)))
    return [path for path in paths if not tree.has_stem(stem_of(path))]


def _is_broken_coco(tree: Tree, path: str) -> bool:
    head = text.decode(tree.head(path)) if suffix_of(path) == ".json" else ""
    return path in tree.faults and bool(_COCO_KEYS.search(head))


def _looks_like_labels(tree: Tree, path: str) -> bool:
    is_named_so = bool(_NAMED_AS_LABELS.search(stem_of(path).lower()))
    if path in tree.faults or path in tree.image_tables:
        return True
    if suffix_of(path) in (".xlsx", ".parquet"):
        return is_named_so
    head = text.decode(tree.head(path))
    if ("\n" not in head.strip() and suffix_of(path) in (".csv", ".tsv")) or not head.strip():
        # An export that failed leaves an empty file, or a header alone.
        return suffix_of(path) != ".txt" or is_named_so or bool(split_in(stem_of(path)))
    words = set(re.findall(r"[^\s\"',;|<>=\[\]{}]+", head))
    # A bare number is an image's name only in a file that is named for labels or a split.
    is_likely = is_named_so or bool(split_in(stem_of(path)))
    names = (w for w in words if is_likely or is_image(w) or not re.fullmatch(r"[\d.]+", w))
    hits = sum(is_image(name) or tree.has_stem(name) for name in names)
    has_rows = bool(re.search(r"\S[ \t,;:]+\S", head))
    names_images = hits >= max(min(3, len(tree.images) // 2), 1)
    is_index = not has_rows and _INDEX.fullmatch(stem_of(path).lower())
    return (names_images and not is_index) or (
        is_named_so and has_rows and not _lists_classes(tree, words)
    )


def _lists_classes(tree: Tree, words: set[str]) -> bool:
    """Says whether a file only names or numbers the class folders."""
    names = {folder.rpartition("/")[2] for folder in tree.folders}
    return len(words & names) > 1 and len(words) < 10 * len(words & names)


def hints(tree: Tree, data: Data, message: str) -> list[str]:
    """Returns what a refusal should add to its message: a line for each such file that it omits."""
    lines = [
        tree.faults.get(path) or f"{tree.full(path)} looks like labels, and isn't used."
        for path in _label_files(tree)
        if path not in message
    ]
    # VOC's and YOLO's files are read unless another format is set, so they aren't the cause.
    read = [
        *yolo.label_files_of(tree).values(),
        *(tree.xml.values() if voc.fits(tree, data) else ()),
    ]
    for paths in _sidecars(tree, read if data.format in ("auto", "voc", "yolo") else ()):
        lines.append(
            f"{count(len(paths), 'file')} such as {tree.full(paths[0])} may be labels, in a form "
            "that isn't used."
        )
    return lines[:10]
