"""16-bit images whose camera filled only 10 or 12 of the bits, which would show as black."""

import io
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

FULL = 16
_USUAL_DEPTHS = (8, 10, 12, 14)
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


def scaled(values: NDArray[Any], bit_depth: int) -> Image.Image:
    """Returns the 8-bit picture in which the largest value of this depth is white."""
    levels = np.rint(values.astype(np.float32) * (255 / ((1 << bit_depth) - 1)))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8)).convert("RGB")


def _raw_mode(arguments: Any) -> Any:
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _in_opposite_order(arguments: Any) -> Any:
    mode = _OPPOSITE_ORDER[_raw_mode(arguments)]
    return (mode, *arguments[1:]) if isinstance(arguments, tuple) else mode
