"""An image's perceptual hash, brightness and contrast, for the audit."""

from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 32

# The eight lowest cosine frequencies.
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(8), np.arange(SIDE) + 0.5))


class Appearance(NamedTuple):
    perceptual_hash: int
    brightness: float
    contrast: float


def of(picture: Image.Image) -> Appearance:
    """Returns a 64-bit DCT hash, and the mean and deviation of the grey levels."""
    grey = np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR), float)
    spectrum = (_COSINES @ grey @ _COSINES.T).ravel()
    bits = np.packbits(spectrum > np.sort(spectrum)[31])
    mean = float(grey.sum()) / grey.size
    variance = float(np.vdot(grey, grey)) / grey.size - mean * mean
    return Appearance(int.from_bytes(bits.tobytes()), mean, max(variance, 0) ** 0.5)
