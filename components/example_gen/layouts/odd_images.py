"""Asks about images that may be no examples: masks, copies, results, and unsorted photos.

`data.keep` says that they are examples. So does `data.rename`, if they are a whole class of it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from components.core.errors import count, some
from components.core.recipe.data import Data
from components.example_gen.folder.tree import Tree, key, stem_of, suffix_of
from components.example_gen.layouts import class_folders
from components.example_gen.listing import IGNORE, KEEP, Listing, Settings

_BY_PRODUCT = re.compile(
    r"_?(thumbs?|thumbnails?|previews?|backups?|bak|te?mp|cached?|outputs?|results?|plots"
    r"|predictions?|figures|assets|samples|examples|augmented|resized|overlays|visuali[sz]ations?"
    r"|.+[ _-](copy|kopie|副本|コピー|backup|bak|thumbs|resized|augmented)( \(?\d\)?)?"
    r"|(new folder|neuer ordner|新建文件夹|新しいフォルダー?)( \(\d\))?"
    r"|old|trash|junk|deleted|archived?|duplicates|unused|todo|review|recycle[ _-]?bin"
    r"|(to|for|needs)[ _-]?(review|check|sort|delete))",
    re.IGNORECASE,
)
# Paint runs, and a cut has a depth. These are doubted only where their files are unlike a class's.
_DEFECT_TOO = re.compile(r"runs|depth", re.IGNORECASE)
# Beside a class with one of the words on the right, the name on the left is an ordinary class.
_COMPANY = {
    r"old": r"young|new|fresh|adult|child",
    r"trash|junk": r"glass|paper|plastic|metal|cardboard|recyclable|organic|compost",
    r"no[ _-]?labels?": r"label",
    r"unsorted": r"^sorted",
}
# These endings say that one image was made from another, even if they occur once.
_RENDITION = re.compile(
    r"depth|thumb(nail)?|preview|overlay|annotated|marked|heatmap|pred|result|vis"
)
# A class with such a name shows an empty fixture, which is as flat as a mask.
_NO_PART = re.compile(r"missing|empty|absent|blank|no[ _-]?part", re.IGNORECASE)
_THUMBNAIL = re.compile(r"/_?(thumbs|thumbnails?|previews?)(?=/[^/]+$)", re.IGNORECASE)
_ALTERED = re.compile(r"rotated|rotations?|rot\d+|flipped|mirrored|augmented", re.IGNORECASE)
_UNALTERED = re.compile(r"orig(inals?)?", re.IGNORECASE)
_COLOURS = {"red", "green", "blue"}
_BAND = re.compile(
    r"[ _.-](red|gre|green|blue?|nir|swir\d?|reg|red_?edge|(?:band|ch|channel)_?\d\d?)\.\w+$",
    re.IGNORECASE,
)
# Of files with one stem, the one whose suffix is earlier here is more likely the original.
_ORIGINALS = ("", ".dcm", ".dicom", ".tif", ".tiff", ".heic", ".bmp", ".jpg", ".jpeg")
_RECURRING = 3


class _Suspects(NamedTuple):
    paths: Collection[str]
    what: str  # The end of a sentence about them.
    are_likely_examples: bool = False


def ask(tree: Tree, data: Data, listing: Listing) -> None:
    """Asks before the classes are renamed, so that an answer has the names of the folders."""
    is_by_names = listing.format in ("folders", "filenames")
    if is_by_names:
        _leave_out_stray_thumbnails(tree, listing)
    dropped = {old for old, new in data.rename.items() if new is None}
    used = (item for item in listing.used if item.has_labels and item.label not in dropped)
    labels = {item.path: item.label or "" for item in used}
    sizes, settled = Counter(labels.values()), set(tree.kept)
    # Whatever gives the labels, copies mustn't be dealt apart. A recipe's groups see to that.
    altered = [] if data.group else _altered_copies(labels)
    found = [_Suspects(altered, "may be altered copies, which could land in another split.")]
    found += _suspects(tree, listing.format, labels) if is_by_names else ()
    for suspects in found:
        paths = sorted(path for path in suspects.paths if path in labels and path not in settled)
        own = Counter(labels[path] for path in paths)
        whole = {label for label, size in own.items() if label and size == sizes[label]}
        settled.update(paths)
        paths = [p for p in paths if labels[p] not in whole or labels[p] not in data.rename]
        names = {name: name for name in sorted(whole - data.rename.keys())}
        keep: Settings = {"data.rename": names} if whole == own.keys() else {KEEP: paths}
        answers = [keep, {IGNORE: paths}][:: 1 if suspects.are_likely_examples else -1]
        folders = some(sorted({posixpath.dirname(path) or "the folder" for path in paths}))
        listing.ask(f"{count(len(paths), 'image')} in {folders} {suspects.what}", paths, *answers)


def _leave_out_stray_thumbnails(tree: Tree, listing: Listing) -> None:
    """Leaves out a few such as `ok/thumbs/1.jpg` beside `ok/1.jpg`. More are asked about."""
    small = [i for i in listing.used if _THUMBNAIL.search(i.path) and i.path not in tree.kept]
    if 0 < len(small) <= _RECURRING:
        photos = {(key(item.path), item.label) for item in listing.used}
        for item in small:
            if (key(_THUMBNAIL.sub("", item.path)), item.label) in photos:
                item.set_aside("left_out", "is the thumbnail of another image")


def _altered_copies(labels: dict[str, str]) -> list[str]:
    """Returns the images of folders such as `rotated/`, unless that is only a kind of defect."""
    folders = {path.rpartition("/")[0] for path in labels}
    altered = {folder for folder in folders if _ALTERED.fullmatch(posixpath.basename(folder))}
    if not altered:
        return []
    paths = [path for path in labels if posixpath.dirname(path) in altered]
    others = labels.keys() - paths
    names = Counter(_ALTERED.sub("", stem_of(path)).strip(" _-") for path in others)
    own = {_ALTERED.sub("", stem_of(path)).strip(" _-") for path in paths}
    # Where each class counts its photos from 1, a shared name says nothing.
    are_namesakes = own <= names.keys() and len(names) == len(others)
    if all(_ALTERED.fullmatch(posixpath.basename(labels[path])) for path in paths):
        return paths if are_namesakes and len({labels[path] for path in others}) > 1 else []
    above = set(map(posixpath.dirname, altered))
    beside = (folder for folder in folders if posixpath.dirname(folder) in above)
    has_originals = any(_UNALTERED.fullmatch(posixpath.basename(folder)) for folder in beside)
    return paths if are_namesakes or has_originals or len(above & folders) > 1 else []


def _suspects(tree: Tree, layout: str, labels: dict[str, str]) -> Iterator[_Suspects]:
    flat, what = tree.masks.possible, "may be masks, with a few flat values unlike the photos."
    pictured = {label for path, label in labels.items() if path not in flat}
    bare = set(filter(_NO_PART.search, set(labels.values()) - pictured))
    yield _Suspects([path for path in flat if labels.get(path) in bare], what, True)
    yield _Suspects(flat, what)
    yield _Suspects(tree.masks.unlikely, "may be masks, by their names and their place.", True)
    if layout == "folders":
        yield _Suspects(tree.illustrations.possible, "may be only figures of a README.", True)
        yield from _in_odd_folders(tree, labels)
    yield from _twins(tree, labels)
    what = "may be further bands of other images. To use bands together, save them as one TIFF."
    yield _Suspects(_further_bands(labels), what)


def _further_bands(paths: Collection[str]) -> list[str]:
    """Returns all but one file of each shot, where they end as `1_red.tif` and `1_nir.tif` do."""
    by_shot: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(_BAND.search, paths)):
        by_shot[match.string[: match.start()]][match[1].lower()] = match.string
    # A shirt may come in red and in blue.
    shots = [own for own in by_shot.values() if len(own) > 1 and not own.keys() < _COLOURS]
    further = [own[band] for own in shots for band in sorted(own)[1:]]
    return further if len(shots) >= _RECURRING else []


def _in_odd_folders(tree: Tree, labels: dict[str, str]) -> Iterator[_Suspects]:
    """Yields the images in folders that are named as no class is, or repeat the one above."""
    by_folder = defaultdict(list)
    for path in labels:
        by_folder[path.rpartition("/")[0]].append(path)
    names = {name for folder in by_folder for name in folder.split("/")}
    # A name that all the folders have is that of the data set, or of its layout.
    own = {name for name in names if not all(name in f.split("/") for f in by_folder)}
    doubted = {name for name in own - tree.classes if not _has_company(name, own)}

    def inside(chosen: set[str]) -> list[str]:
        folders = (folder for folder in by_folder if not chosen.isdisjoint(folder.split("/")))
        return [path for folder in folders for path in by_folder[folder]]

    made = set(filter(_BY_PRODUCT.fullmatch, doubted))
    made |= {name for name in doubted if re.sub(r" \(\d\)$", "", name) in names - {name}}
    for name in filter(_DEFECT_TOO.fullmatch, doubted):
        made |= {name} if _are_unlike(inside({name}), labels, name) else set()
    yield _Suspects(inside(made), "may be copies or results, or have been put aside.")
    bare = set(filter(class_folders.NO_LABEL.fullmatch, doubted))
    is_class = class_folders.may_be_defects(set(labels.values()) - bare)
    yield _Suspects(inside(bare), "may be a class, or unlabelled.", is_class)
    unsorted = set(filter(class_folders.is_unlabelled, doubted - bare))
    yield _Suspects(inside(unsorted), "may be unlabelled, or a class.")
    repeated = []
    for folder, paths in by_folder.items():
        above = set(map(stem_of, by_folder.get(posixpath.dirname(folder), ())))
        is_meant = posixpath.basename(folder) in tree.classes
        repeated += paths if not is_meant and all(stem_of(p) in above for p in paths) else []
    # Each folder may count its photos from 1.
    is_count = all(stem_of(path).isdigit() for path in repeated)
    yield _Suspects(repeated, "may be copies, with the names of the folder above.", is_count)


def _has_company(name: str, names: set[str]) -> bool:
    words = (own for odd, own in _COMPANY.items() if re.fullmatch(odd, name, re.IGNORECASE))
    return any(re.search(own, other.lower()) for own in words for other in names - {name})


def _are_unlike(paths: list[str], labels: dict[str, str], name: str) -> bool:
    """Says whether a folder's images lie deeper, are of another format, or are named for others."""
    others = labels.keys() - set(paths)
    if not any(path.split("/")[-2] == name for path in paths):
        return True
    if set(map(suffix_of, paths)).isdisjoint(map(suffix_of, others)):
        return True
    stems = Counter(map(stem_of, others))
    return all(stems[stem] == 1 and not stem.isdigit() for stem in map(stem_of, paths))


def _twins(tree: Tree, labels: dict[str, str]) -> Iterator[_Suspects]:
    """Yields the images that have another's name, with a recurring ending or another suffix."""
    by_stem = defaultdict(list)
    for path in labels:
        by_stem[path[: path.rfind(".")] if path.rfind(".") > path.rfind("/") else path].append(path)
    made: list[str] = []
    views: list[str] = []
    for ending, pairs in _by_ending(by_stem).items():
        # A copy of the same size is for the audit, which keeps it with its original.
        pairs = [(a, b) for a, b in pairs if "copy" not in ending or _sizes_differ(tree, a, b)]
        is_named = bool(_RENDITION.fullmatch(ending))
        if is_named or len({first for first, _ in pairs}) >= _RECURRING:
            is_made = is_named or all(suffix_of(a) != suffix_of(b) for a, b in pairs)
            (made if is_made else views).extend(second for _, second in pairs)
    yield _Suspects(made, "may be made from the images that they are named for, as overlays are.")
    yield _Suspects(views, "may be other views of the images they are named for, or copies.", True)
    exports = defaultdict(list)
    for paths in (paths for paths in by_stem.values() if len(paths) > 1):
        for path in sorted(paths, key=_rank)[1:]:
            exports[suffix_of(path)].append(path)
    for suffix, paths in exports.items():
        # Downloads of several formats may share a few numbers by chance.
        if len(paths) >= _RECURRING:
            folders = set(map(posixpath.dirname, paths))
            alike = [
                p for p in labels if suffix_of(p) == suffix and posixpath.dirname(p) in folders
            ]
            what = f"may be exports, as {suffix} files with the names of other images."
            yield _Suspects(paths if 2 * len(paths) > len(alike) else [], what)


def _by_ending(by_stem: dict[str, list[str]]) -> dict[str, list[tuple[str, str]]]:
    """Returns pairs such as `1.jpg` and `1_edges.png`, by the words that the second adds.

    A number or a single letter is no such ending: `part1_2.jpg` is only the next photo.
    """
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    starts: list[str] = []  # The stems that this one starts with. In order, they come before it.
    for stem in sorted(by_stem):
        while starts and not stem.startswith(starts[-1]):
            starts.pop()
        for start in reversed(starts):
            rest = stem[len(start) :]
            if rest[0] in " _.-" and "/" not in rest:
                if ending := " ".join(re.findall(r"[^\W\d_]{2,}", rest.lower())):
                    pairs[ending] += [(by_stem[start][0], path) for path in by_stem[stem]]
                break
        starts.append(stem)
    return pairs


def _sizes_differ(tree: Tree, first: str, second: str) -> bool:
    return tree.info(first).size != tree.info(second).size


def _rank(path: str) -> int:
    return (*_ORIGINALS, suffix_of(path)).index(suffix_of(path))
