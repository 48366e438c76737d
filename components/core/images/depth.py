"""Brings deep values to 8-bit levels. Few cameras fill 16 bits, and floats have no white."""

import io
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from components.core.images.rendering import Range

FULL = 16
_USUAL_DEPTHS = (8, 10, 12, 14)
# What maps have where nothing was measured, beside NaN and the least of the floats.
_NO_DATA = (-9999, -32767, -32768)
_MOST_SAMPLED = 1 << 16
# Among so many distinct values, one that is this many times their span away is no measurement.
_FEWEST_MEASURED, _FAR = 16, 4
# Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {
    "RGB;16B": "RGB;16L",
    "RGB;16L": "RGB;16B",
    "RGB;16N": "RGB;16B" if sys.byteorder == "little" else "RGB;16L",
}


def smallest_for(peaks: Iterable[int]) -> int | None:
    """Returns the smallest usual depth that holds these values, or None if it takes all 16 bits."""
    peak = max(peaks, default=1 << FULL)
    return next((bits for bits in _USUAL_DEPTHS if peak < 1 << bits), None)


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Says whether an image that isn't loaded yet is opaque 16-bit grey or RGB."""
    if "transparency" in image.info:
        return False
    if image.mode != "RGB" or image.format not in ("PNG", "TIFF"):
        return image.mode.startswith("I")
    return bool(image.tile) and all(_raw_mode(tile.args) in _OPPOSITE_ORDER for tile in image.tile)


def samples(image: ImageFile.ImageFile, data: bytes) -> NDArray[Any]:
    """Returns all the bits of a loaded image that `is_deep`. `data` is its file."""
    if image.mode != "RGB":
        return np.asarray(image)
    low = Image.open(io.BytesIO(data), formats=[str(image.format)])
    low.tile = [tile._replace(args=_in_opposite_order(tile.args)) for tile in low.tile]
    return np.asarray(np.asarray(image).astype(np.uint16) << 8 | np.asarray(low))


def levels(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    """Returns 8-bit levels, in which NaN is black."""
    shifted = (
        (values - np.float64(black)).astype(np.float32) if black else values.astype(np.float32)
    )
    scaled = np.rint(shifted * np.float32(255 / ((white - black) or 1)))
    return np.asarray(np.nan_to_num(scaled).clip(0, 255), np.uint8)


def extent(values: NDArray[Any], no_data: float | None = None) -> Range | None:
    """Returns the least and the greatest value, without hot pixels and marks of missing data."""
    is_known = (np.abs(values.astype(np.float32)) < 1e30) & ~np.isin(values, _NO_DATA)
    known = values[is_known if no_data is None else is_known & (values != no_data)]
    if not known.size:
        return None
    known = known[~np.isin(known, _fills(known[:: known.size // _MOST_SAMPLED | 1]))]
    low, high = np.quantile(known[:: known.size // _MOST_SAMPLED | 1], [0.001, 0.999])
    if spread := high - low:
        known = known[(known >= low - spread) & (known <= high + spread)]
    return float(known.min()), float(known.max())


def _fills(sample: NDArray[Any]) -> list[Any]:
    """Returns each extreme value that lies far from all the others, as that of a border."""
    distinct = np.unique(sample).astype(float)
    if len(distinct) < _FEWEST_MEASURED:
        return []
    gaps = np.diff(distinct)[[0, -1]]
    return list(distinct[[0, -1]][gaps > _FAR * (distinct[-2] - distinct[1])])


def _raw_mode(arguments: Any) -> Any:
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _in_opposite_order(arguments: Any) -> Any:
    mode = _OPPOSITE_ORDER[_raw_mode(arguments)]
    return (mode, *arguments[1:]) if isinstance(arguments, tuple) else mode
