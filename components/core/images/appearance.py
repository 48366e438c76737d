"""An image's perceptual hash, brightness and contrast for the audit, and its thumbnail."""

from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 32
THUMBNAIL_SIDE = SIDE // 2

# The eight lowest cosine frequencies.
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(8), np.arange(SIDE) + 0.5))


class Appearance(NamedTuple):
    perceptual_hash: int
    brightness: float
    contrast: float
    thumbnail: bytes  # Grey, square and stretched to all 256 levels. Copies are found by it.


def of(picture: Image.Image) -> Appearance:
    """Returns a 64-bit DCT hash, and the mean and deviation of the grey levels."""
    grey = np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR), float)
    spectrum = (_COSINES @ grey @ _COSINES.T).ravel()
    bits = np.packbits(spectrum > np.sort(spectrum)[31])
    mean = float(grey.sum()) / grey.size
    variance = float(np.vdot(grey, grey)) / grey.size - mean * mean
    small = grey.reshape(THUMBNAIL_SIDE, 2, THUMBNAIL_SIDE, 2).sum(axis=(1, 3))
    levels = (small - small.min()) * 255 / max(np.ptp(small), 1)
    thumbnail = levels.astype(np.uint8).tobytes()
    return Appearance(int.from_bytes(bits.tobytes()), mean, max(variance, 0) ** 0.5, thumbnail)
