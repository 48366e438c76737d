"""Tells segmentation masks from photos, by the names that people give them."""

import posixpath
import re

PHOTO_FOLDER = re.compile(r"(jpeg|raw|rgb)?[ _-]?(images?|imgs?|photos?|pictures?|pics)", re.I)
_MASK_WORDS = (
    r"masks?|seg|segs|segmentations?\w*|trimaps?|ground[ _-]?truths?|gt|labels?|annotations?"
)
_MASK_FOLDER = re.compile(rf"(\w+[ _-])?({_MASK_WORDS})", re.IGNORECASE)
_MASK_NAME = re.compile(r"(.+?)[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?", re.IGNORECASE)


def find(images: list[str]) -> set[str]:
    """Returns the masks. Each has a photo, so a class called `mask` beside `no_mask` has none."""
    folders = {posixpath.dirname(path) for path in images}
    named = {f for f in folders if any(map(_MASK_FOLDER.fullmatch, f.split("/")))}
    marked = [p for p in images if re.search(r"[ _.-](mask|seg|gt)[^/]*$", p, re.IGNORECASE)]
    if not named and not marked:
        return set()
    stems = {_without_photo_folders(posixpath.splitext(path)[0]) for path in images}
    masks = {path for path in marked if _photo_of(path) in stems}
    for path in images:
        folder, name = posixpath.split(path)
        if folder in named:
            place = [part for part in folder.split("/") if not _MASK_FOLDER.fullmatch(part)]
            beside = posixpath.join(*place, name)
            twins = _without_photo_folders(posixpath.splitext(beside)[0]), _photo_of(beside)
            masks.update([path] if stems.intersection(twins) else [])
    return masks


def _photo_of(path: str) -> str | None:
    """Returns the path, without its suffix, of the photo that `NAME_mask.png` would belong to."""
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    match = _MASK_NAME.fullmatch(name)
    return _without_photo_folders(posixpath.join(folder, match[1])) if match else None


def _without_photo_folders(path: str) -> str:
    *folders, name = path.split("/")
    return "/".join([*(part for part in folders if not PHOTO_FOLDER.fullmatch(part)), name])
