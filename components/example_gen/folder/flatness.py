"""Measures how much an image looks like a mask: a few values, in flat areas."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "PPM", "WEBP")
# A mask packs far tighter than this, so a larger file is a photo without being decoded.
_MOST_BYTES_PER_PIXEL = {"PNG": 0.5, "GIF": 0.5, "JPEG": 0.2, "MPO": 0.0, "WEBP": 0.1}
_HEADER_BYTES = 4096
_ROWS = 128
_FEW_VALUES = 16


class Look(NamedTuple):
    sides: tuple[int, ...] = ()  # The shorter first, as EXIF may turn a photo and not its mask.
    values: int = 256  # How many different values its pixels have.
    flat_share: float = 0.0  # The share of its pixels that have one of its commonest values.
    is_on_black: bool = False  # Most masks are, and a part on a backlight isn't.
    is_lossy: bool = False

    @property
    def is_flat(self) -> bool:
        """Whether it may be a mask, perhaps with soft edges."""
        return self.flat_share >= 0.9

    @property
    def is_drawn(self) -> bool:
        """Whether it is too flat for a photo, even one on a plain background."""
        return self.is_flat and self.values <= _FEW_VALUES

    @property
    def is_photo(self) -> bool:
        return not self.is_flat and self.values > _FEW_VALUES


def look_at(data: bytes, most_pixels: int) -> Look:
    """Measures an image file. One that can't be decoded is taken for a photo of no size."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            photo, pixels = Look(tuple(sorted(image.size))), image.width * image.height
            most_bytes = _MOST_BYTES_PER_PIXEL.get(str(image.format), np.inf) * pixels
            if pixels > most_pixels or len(data) > most_bytes + _HEADER_BYTES:
                return photo
            return _measured(image, photo)
    except Exception:  # Pillow raises almost anything. The check of each file tells the user.
        return Look()


def _measured(image: Image.Image, photo: Look) -> Look:
    is_lossy = image.format == "JPEG"
    image.draft("L", (512, 512))
    # Whole rows are kept, so that neighbours are still neighbours.
    size = image.width, min(image.height, _ROWS)
    rows = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.NEAREST)))
    if is_lossy:
        # JPEG ripples around edges, so only masks in black and white can be told.
        grey = rows[..., 0]
        share = float(((grey <= 12) | (grey >= 243)).mean())
        is_two_toned = (grey >= 243).any() and (grey <= 12).any()
        share *= is_two_toned or not grey.any()
        is_on_black = bool(is_two_toned and np.median(grey) <= 12)
        return photo._replace(flat_share=share, is_on_black=is_on_black, is_lossy=True)
    values = rows @ 256.0 ** np.arange(rows.shape[2])
    counts = np.sort(np.unique(values, return_counts=True)[1])
    is_smooth = image.width > 1 and (values[:, 1:] == values[:, :-1]).mean() >= 0.7
    share = counts[-_FEW_VALUES // 2 :].sum() / values.size
    is_on_black = bool((rows[..., :3] == 0).all(axis=2).sum() >= counts[-1])
    return Look(photo.sides, len(counts), float(share) * bool(is_smooth), is_on_black)
