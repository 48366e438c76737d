"""Colour profiles and transparency."""

import io
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from components.core import digests

# An image vanishes on white if this share of what is visible has all its colours above this level.
PALE_SHARE, PALE_LEVEL = 0.8, 223
# In levels. Profiles of sRGB itself differ by one or two. Wider gamuts and a gamma of 1.8 move the
# greys by under 20, as another exposure would, and linear light moves them by 70.
_SAME_COLOURS, _NEAR_GREYS = 3, 24
_LEVELS = (32, 64, 128, 192, 224)
_SAMPLE_SIDE = 128


class Profile(NamedTuple):
    icc: bytes
    mode: str
    is_strong: bool
    digest: str

    @property
    def to_srgb(self) -> ImageCms.ImageCmsTransform:
        return _to_srgb(self.icc, self.mode, ImageCms.Flags.NONE)


@lru_cache(maxsize=128)
def _to_srgb(icc: bytes, mode: str, flags: ImageCms.Flags) -> ImageCms.ImageCmsTransform:
    source = ImageCms.getOpenProfile(io.BytesIO(icc))
    return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)


@lru_cache(maxsize=128)
def profile_of(icc: bytes, mode: str) -> Profile | None:
    """Returns None for a profile that is sRGB in effect, is damaged, or doesn't fit the mode."""
    try:
        # Most profiles are only looked at, and their tables would take longer than that.
        to_srgb = _to_srgb(icc, mode, ImageCms.Flags.NOOPTIMIZE)
    except ImageCms.PyCMSError:
        return None

    def shift(colours: list[tuple[int, ...]]) -> int:
        chart = Image.fromarray(np.array([colours], np.uint8)).convert(mode)
        converted = np.asarray(to_srgb.apply(chart), int)
        return int(np.abs(converted - np.asarray(chart.convert("RGB"))).max())

    is_strong = shift([(level,) * 3 for level in _LEVELS]) > _NEAR_GREYS
    is_srgb = mode != "CMYK" and shift(list(product(_LEVELS, repeat=3))) <= _SAME_COLOURS
    return None if is_srgb else Profile(icc, mode, is_strong, digests.of_bytes(icc)[:16])


def base_mode(image: Image.Image) -> str:
    """Returns the mode that the image's colour profile describes."""
    return {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")


def vanishes_on_white(rgba: Image.Image) -> bool:
    """Says whether an image has transparent pixels, and the others are nearly all white."""
    pixels = np.asarray(rgba)
    alpha = pixels[..., 3]
    if alpha.min() == 255:
        return False
    darkest = np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    return bool(alpha.sum(where=darkest > PALE_LEVEL) > PALE_SHARE * alpha.sum())


def alpha_looks_like_a_band(rgba: Image.Image) -> bool:
    """Says whether alpha veils a picture. True transparency is mostly all or nothing."""
    size = min(rgba.width, _SAMPLE_SIDE), min(rgba.height, _SAMPLE_SIDE)
    sample = np.asarray(rgba.resize(size, Image.Resampling.NEAREST)).reshape(-1, 4)
    colours, alpha = sample[:, :3], sample[:, 3]
    if not np.ptp(colours, axis=0).any():  # The alpha is the picture, as with a drawing's ink.
        return False
    is_partial = (alpha > 0) & (alpha < 250)
    return bool(rgba.getchannel("A").getextrema() == (0, 0) or is_partial.mean() > 0.5)
