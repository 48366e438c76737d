"""Tells segmentation masks from photos, by their names and by their contents.

A mask is named for its photo, as `masks/1.png` and `1_mask.png` are. Or it has a few flat values,
and either lies near a photo of its size and name, or is named as `ground_truth/` is. Anything less
is only a doubt, since `missing_label/` may be a defect and a backlit part is flat too. That is
judged by a sample of each folder's kinds of files.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from components.core.folder_names import PHOTO_FOLDER
from components.example_gen.folder.flatness import Look

_MASK_WORDS = (
    r"masks?|seg|segs|segmentations?\w*|trimaps?|ground[ _-]?truths?|gt|labels?|annotations?"
)
_MASK_FOLDER = re.compile(rf"(\w+[ _-])?({_MASK_WORDS})", re.IGNORECASE)
# The others, such as `missing_label` and `with_mask`, may be classes.
_PLAIN_MASK_FOLDER = re.compile(rf"(?!label$)({_MASK_WORDS})", re.IGNORECASE)
_MASK_NAME = re.compile(r"(.+?)[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?", re.IGNORECASE)
# These say less, so they count only for flat images.
_HINT = re.compile(r"mask|truth|label|anno|segm|trimap|(?<![a-z])(?:gt|seg|lbl|roi)(?![a-z])")
_WORD = re.compile(r"(?<![a-z\d])\d*([a-z]+)\d*(?![a-z\d])")
_SAMPLE = 7
# One image of each kind is looked at: in at least so many kinds, or in one for every 50 images.
_KINDS = 40


class Masks(NamedTuple):
    sure: set[str]
    # Flat images with some signs of masks, which nothing ties to a photo for sure.
    possible: set[str]
    # Images that are named or placed as masks are, and look more like photos.
    unlikely: set[str]


def find(sizes: Mapping[str, int], look: Callable[[str], Look]) -> Masks:
    """Finds the masks among images, which are given with their sizes in bytes."""
    masks = _by_names(list(sizes), look)
    kinds = _kinds([path for path in sizes if path not in masks.sure])
    looked_at = kinds[: max(_KINDS, len(sizes) // 50)] if len(kinds) > 1 else []
    flat = [kind for kind in looked_at if _is_flat(_sample(kind), sizes, look)]
    others = [kind for kind in kinds if kind not in flat] if flat else []
    if not (photos := [kind for kind in others[:_KINDS] if look(kind[0]).is_photo]):
        return masks
    by_name = defaultdict(list)
    for path in (path for kind in others for path in kind):
        for name in set(_names(path)) - {"#"}:
            by_name[name].append(path)
    # A word in the name of the whole data set says nothing of some of its images.
    shared = set.intersection(*(_hints(kind[0]) for kind in photos))
    sides = {look(path).sides for kind in photos[:_SAMPLE] for path in _sample(kind)}
    for kind in flat:
        sample, is_named = _sample(kind), bool(_hints(kind[0]) - shared)
        twins = [photo for p in sample if (photo := _photo_for(p, by_name, look, is_named))]
        is_paired = 2 * len(twins) > len(sample)
        is_drawn = all(look(path).is_drawn for path in sample)
        is_on_black = 2 * sum(look(path).is_on_black for path in sample) >= len(sample)
        has_size = look(sample[0]).sides in sides
        has_name = all(_names(path)[0] in by_name for path in sample)
        # Soft edges and JPEG's ripples may be a photo's, so these need more than a photo's name.
        is_beside = set(map(_place, twins)) <= set(map(_place, sample))
        is_soft_mask = is_on_black and (is_beside or _is_plainly_named(sample[0]))
        if (is_paired and (is_drawn or is_soft_mask)) or (
            is_named and is_drawn and (has_size or has_name)
        ):
            masks.sure.update(p for p in kind if by_name.keys() & _names(p) or look(p).is_flat)
        elif is_paired:
            (masks.possible if is_on_black else masks.unlikely).update(kind)
        elif is_drawn and (has_name or sum([has_size, is_on_black, len(kind) >= 3]) >= 2):
            # Blank frames are flat too, and are for the audit.
            masks.possible.update(kind if any(look(p).values > 1 for p in sample) else ())
        elif is_on_black and look(sample[0]).is_lossy and has_name and has_size:
            masks.possible.update(kind)
    return masks._replace(unlikely=masks.unlikely - masks.sure - masks.possible)


def _is_plainly_named(path: str) -> bool:
    *folders, name = posixpath.splitext(path)[0].split("/")
    return bool(_MASK_NAME.fullmatch(name)) or any(map(_PLAIN_MASK_FOLDER.fullmatch, folders))


def _place(path: str) -> str:
    return _without_photo_folders(f"{posixpath.dirname(path)}/")


def _kinds(images: list[str]) -> list[list[str]]:
    """Groups images by their folder and the recurring words of their names. JPEGs come last."""
    by_folder = defaultdict(list)
    for path in images:
        by_folder[path[: path.rfind("/") + 1]].append(path)
    kinds = defaultdict(list)
    for folder, paths in by_folder.items():
        # A folder for each patient or part makes no kind of its own.
        place = re.sub(r"\d+", "", folder) if len(by_folder) > _KINDS else folder
        names = [path[len(folder) :].lower() for path in paths]
        # An odd step, since photos and masks may take turns.
        sample = names[:: len(names) // 100 | 1]
        seen = Counter(word for name in sample for word in set(_WORD.findall(name)))
        telling = {word for word, times in seen.items() if 0.1 <= times / len(sample) < 1}
        for path, name in zip(paths, names, strict=True):
            words = frozenset(telling.intersection(_WORD.findall(name)) if telling else ())
            kinds[place, name.endswith(("jpg", "jpeg")), words].append(path)
    ranked = sorted(kinds, key=lambda kind: (kind[1], -len(kinds[kind])))
    return [kinds[kind] for kind in ranked]


def _sample(paths: list[str]) -> list[str]:
    return paths[:: len(paths) // _SAMPLE + 1]


def _is_flat(sample: list[str], sizes: Mapping[str, int], look: Callable[[str], Look]) -> bool:
    smallest = min(sample, key=lambda path: (sizes[path] <= 0, sizes[path]))
    return look(smallest).is_flat and 3 * sum(look(p).is_flat for p in sample) >= 2 * len(sample)


def _hints(path: str) -> set[str]:
    return set(_HINT.findall(path.lower()))


def _names(path: str) -> list[str]:
    """Returns what a mask may share with its photo: the stem, that less a word, or its numbers."""
    stem = posixpath.splitext(posixpath.basename(path))[0].lower()
    shortened = re.sub(r"[ _.-]?[a-z]+$", "", stem), re.sub(r"^[a-z]+[ _.-]", "", stem)
    return [stem, *(own for own in shortened if own), "#" + " ".join(re.findall(r"\d+", stem))]


def _photo_for(
    mask: str, by_name: Mapping[str, list[str]], look: Callable[[str], Look], is_named: bool
) -> str | None:
    """Returns a photo of its name and size that is near it, or anywhere if `is_named`."""
    near = _place(mask), _place(posixpath.dirname(mask))
    *stems, numbers = _names(mask)
    photos = [path for stem in stems for path in by_name.get(stem, ()) if _names(path)[0] in stems]
    photos += by_name.get(numbers, ()) if look(mask).is_drawn else ()
    photos = [path for path in photos if is_named or _place(path) in near]
    photos = sorted(photos, key=lambda path: _place(path) != near[0])[:_SAMPLE]
    return next((p for p in photos if look(p).is_photo and look(p).sides == look(mask).sides), None)


def _by_names(images: list[str], look: Callable[[str], Look]) -> Masks:
    """Finds those that are named for a photo, so a class `mask` beside `no_mask` has none."""
    masks = Masks(set(), set(), set())
    folders = {posixpath.dirname(path) for path in images}
    named: dict[str, list[str]] = {
        folder: [] for folder in folders if any(map(_MASK_FOLDER.fullmatch, folder.split("/")))
    }
    marked = [p for p in images if re.search(r"[ _.-](mask|seg|gt)[^/]*$", p, re.IGNORECASE)]
    if not named and not marked:
        return masks
    stems = {_without_photo_folders(posixpath.splitext(path)[0]) for path in images}
    masks.sure.update(path for path in marked if _photo_of(path) in stems)
    for path in images:
        named.get(posixpath.dirname(path), []).append(path)

    def has_photo(path: str) -> bool:
        *above, name = path.split("/")
        beside = "/".join([*(part for part in above if not _MASK_FOLDER.fullmatch(part)), name])
        twins = _without_photo_folders(posixpath.splitext(beside)[0]), _photo_of(beside)
        return not stems.isdisjoint(twins)

    for paths in named.values():
        paired = list(filter(has_photo, paths))
        if 2 * len(paired) <= len(paths):  # A stray file may have the name of one of them.
            continue
        if _is_plainly_named(paired[0]) or all(look(path).is_drawn for path in _sample(paired)):
            masks.sure.update(paired)
        else:
            masks.unlikely.update(set(paths) - masks.sure)
    return masks


def _photo_of(path: str) -> str | None:
    """Returns the path, without its suffix, of the photo that `NAME_mask.png` would belong to."""
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    match = _MASK_NAME.fullmatch(name)
    return _without_photo_folders(posixpath.join(folder, match[1])) if match else None


def _without_photo_folders(path: str) -> str:
    *folders, name = path.split("/")
    return "/".join([*(part for part in folders if not PHOTO_FOLDER.fullmatch(part)), name])
