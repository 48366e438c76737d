"""Settles how the values of a data set's images become pictures, for all of them together.

Stretching each image by itself would erase the differences in brightness between them.

- 16 bits are scaled by the least of 8, 10, 12, 14 and 16 bits that holds the data set.
- Floats, signed values and a thermal camera's narrow span are scaled by one range that holds the
  data set, less hot pixels. NaN, -9999 and a GeoTIFF's no-data value don't count.
- DICOM is rescaled, shown through its first window, and inverted if it is MONOCHROME1.
- Transparency lies over white, or over black where white would hide the picture.
- A colour profile is applied if it is far from sRGB, or if the sources' profiles are mixed. PNG's
  gamma isn't.

The run stops where a picture may lack what its file has: a band or page isn't used, alpha looks
like a band, or scaling leaves it nearly blank. For at most a fifth of each class, that is only a
warning.
"""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median

from components.core.artifacts.manifest import Doubt
from components.core.errors import count
from components.core.images import depth
from components.core.images.rendering import Note, Range, Rendering
from components.core.recipe.data import Data
from components.example_gen.item import Item

# Values that fill less than this share of the way to white show as nearly black, or flat.
_DARK = 1 / 8
# Mild colour profiles are applied if one has over this share of a class, and up to this of all.
_SECOND_SOURCE, _ONLY_SOURCE = 0.3, 0.9
_MOST_SOURCES = 8
# A doubt stops the run once it is about this share of a class, and more than one image.
_MATTERS = 0.2


def first_guess(data: Data, earlier: Rendering) -> Rendering:
    """Returns the rendering to check new images by. `earlier` is that of the known ones."""
    given = {"canvas": data.canvas, "bands": data.bands, "windows": not data.pixel_range}
    profiles = "strong" if earlier.profiles == "none" else earlier.profiles
    return earlier.model_copy(update={**given, "profiles": profiles})


def choose_rendering(items: list[Item], data: Data) -> Rendering:
    deep = _extent([item for item in items if item.peak is not None])
    floats = _extent([item for item in items if item.peak is None])
    # A thermal camera's values lie close together, and far from 0.
    white = 1 << (choose_depth(items, data) or depth.FULL)
    is_narrow = data.bit_depth == "auto" and deep and 0 < deep[1] - deep[0] < _DARK * white
    return Rendering(
        canvas=data.canvas,
        profiles="all" if _mixes_profiles(items) else "strong",
        bands=data.bands,
        deep_range=data.pixel_range or (_rounded(*deep) if deep and is_narrow else None),
        float_range=data.pixel_range or (_rounded(*floats) if floats else None),
        windows=not data.pixel_range,
    )


def _mixes_profiles(items: list[Item]) -> bool:
    """Says whether a model could tell its sources apart by their colour profiles.

    It can't where nearly all have the same, as a phone's photos, or where each profile is rare, as
    on the web. They are then kept, so that the SavedModel, which applies none, sees the same.
    """
    sizes = Counter(item.profile for item in items if item.profile)
    return any(
        _fill([item for item in items if item.profile == profile], items, _SECOND_SOURCE)
        for profile, size in sizes.most_common(_MOST_SOURCES)
        if size <= _ONLY_SOURCE * len(items)
    )


def _fill(odd: list[Item], items: list[Item], share: float) -> bool:
    """Says whether these images are several, and more than this share of some class."""
    if len(odd) < 2:
        return False
    sizes, own = (Counter(item.label for item in part) for part in (items, odd))
    return any(number > share * sizes[label] for label, number in own.items())


def choose_depth(items: list[Item], data: Data) -> int | None:
    """Returns the depth to scale by, or None where no image needs it."""
    peaks = [item.peak for item in items if item.peak is not None]
    if data.bit_depth == "auto" or not peaks:
        return depth.smallest_for(peaks)
    return None if data.bit_depth == depth.FULL else data.bit_depth


def _extent(items: list[Item]) -> Range | None:
    extents = [item.extent for item in items if item.extent]
    return (min(own[0] for own in extents), max(own[1] for own in extents)) if extents else None


def _rounded(low: float, high: float) -> Range:
    """Widens a range to round numbers, so that few new images change it, and with it all others."""
    for white in (1.0, 255.0):
        if 0 <= low <= high <= white and (high - low > white / 2 or low == high):
            return 0.0, white
    step = 2.0 ** math.floor(math.log2((high - low) or abs(high) or 1) - 3)
    return math.floor(low / step) * step, math.ceil(high / step + (low == high)) * step


def is_changed(item: Item, before: Rendering, after: Rendering) -> bool:
    """Says whether an image must be measured again under the rendering that was chosen."""
    if item.peak is not None:
        return before.deep_range != after.deep_range
    if item.extent:
        return before.float_range != after.float_range
    return bool(item.profile) and before.profiles != after.profiles


def doubts(items: list[Item], data: Data, bits: int | None, rendering: Rendering) -> list[Doubt]:
    """Names the images whose picture may lack what their file has."""
    of_depth = [] if rendering.deep_range else list(_depth_doubts(items, data, bits))
    noted = [item for item in items if item.repairs]
    result = []
    for note in (Note.DROPPED, Note.ODD_ALPHA, Note.DEEP_ALPHA, Note.FLATTENED):
        odd = [item for item in noted if note in item.repairs]
        if not odd or (note == Note.FLATTENED and of_depth):
            continue
        if note in (Note.ODD_ALPHA, Note.DEEP_ALPHA) and data.canvas != "auto":
            continue
        message, choices = _question(note, odd, data, rendering)
        matters = _fill(odd, items, _MATTERS)
        result.append(Doubt.of(message, [item.path for item in odd], choices if matters else {}))
    return of_depth + result


def _question(
    note: Note, odd: list[Item], data: Data, rendering: Rendering
) -> tuple[str, dict[str, str]]:
    images, bands = count(len(odd), "image"), min(item.bands for item in odd)
    colours = "data.bands=[1,2,3]" if bands > 2 else "data.bands=[1]"
    if note == Note.DROPPED:
        message = (
            f"More bands, pages or frames than the picture shows: {images}, with {bands} or more. "
            "A model sees one or three. data.bands names them, counted from 1 and page after page."
        )
        three = {"the first three as red, green and blue": colours} if bands > 2 else {}
        return message, three | {"the first, in grey": "data.bands=[1]"}
    if note == Note.FLATTENED:
        message = f"Nearly blank once scaled to 8 bits, though the file isn't: {images}."
        return message, {} if data.pixel_range else _ranges(odd, data, rendering)
    cause = "The alpha channel veils the picture, and may be a band such as infrared"
    if note == Note.DEEP_ALPHA:
        cause = "Nearly black, since 16 bits beside an alpha channel aren't scaled"
    return f"{cause}: {images}.", {
        "the colours as they are stored, without the alpha": colours,
        "the alpha as transparency, over white": "data.canvas=white",
    }


def _ranges(flat: list[Item], data: Data, rendering: Rendering) -> dict[str, str]:
    """Returns the range that these images have, and the one that they are scaled by."""
    extents = [item.extent for item in flat if item.extent]
    is_deep = flat[0].peak is not None
    if not extents or (is_deep and data.bit_depth != "auto"):
        return {}
    own = _rounded(median(low for low, _ in extents), median(high for _, high in extents))
    whole = rendering.deep_range if is_deep else rendering.float_range
    kept = _setting(whole) if whole else f"data.bit_depth={choose_depth(flat, data) or depth.FULL}"
    return {
        "their own values from black to white, which clips others": _setting(own),
        "these images as flat as they are": kept,
    }


def _setting(span: Range) -> str:
    return f"data.pixel_range=[{span[0]:.9g},{span[1]:.9g}]"


def _depth_doubts(items: list[Item], data: Data, bit_depth: int | None) -> Iterator[Doubt]:
    """Names the images that this depth turns nearly black, if most are, or that it clips."""
    bits = bit_depth or depth.FULL
    peaks = {item.path: item.peak for item in items if item.peak is not None}
    dark = [path for path, peak in peaks.items() if peak < _DARK * (1 << bits)]
    clipped = [path for path, peak in peaks.items() if bit_depth and peak >= 1 << bits]
    if clipped:
        message = f"data.bit_depth is {bits}, which clips {count(len(clipped), 'image')} to white."
        yield Doubt.of(message, clipped)
    elif 2 * len(dark) > len(peaks) and bits > 8:
        needed = depth.smallest_for(peaks[path] for path in dark)
        choices = {
            f"a camera that gives {needed} bits": f"data.bit_depth={needed}",
            "these images as dark as they are": f"data.bit_depth={bits}",
        }
        message = f"Nearly black when read as {bits} bits: {count(len(dark), 'image')}."
        yield Doubt.of(message, dark, choices if data.bit_depth == "auto" else {})
