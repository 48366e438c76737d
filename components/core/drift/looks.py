"""Simple measures of a photo, which name the likely cause of a drift."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from components.core.images.geometry import Box
from components.core.images.picture import Picture

# Each is above 0, and is compared as a ratio. A change of one of them hardly moves the others.
MEASURES = ("brightness", "contrast", "sharpness", "redness", "blueness", "size")
THUMBNAIL, THUMBNAIL_SIDE = "thumbnail", 16  # The whole photo's RGB bytes, to find like frames.
_SIDE = 128
Look = dict[str, Any]


def of(image: bytes, boxes: Sequence[Box]) -> list[Look]:
    """Returns the measures of each box of a servable image, with the image's thumbnail."""
    source = Picture(image, max_pixels=None)
    windows = np.array([box.pixels(*source.size) for box in boxes])
    sizes = windows[:, 2:] - windows[:, :2]
    # At twice the size or more, how far a JPEG's decoder shrinks it hardly changes its sharpness.
    picture, scale = source.decode(min(2 * _SIDE / sizes.min(), 1))
    thumbnail = picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes()
    return [
        _measures(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, tuple(window * scale)))
        | {"size": float(size.prod() ** 0.5), THUMBNAIL: thumbnail}
        for window, size in zip(windows, sizes, strict=True)
    ]


def _measures(picture: Image.Image) -> Look:
    """One level is added to each mean and deviation, so that a black picture has ratios too."""
    grey = np.asarray(picture.convert("L"), np.float32)
    mean, deviation = float(grey.mean()) + 1, float(grey.std()) + 1
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    laplacian = around - 4 * grey[1:-1, 1:-1]
    red, green, blue = (float(np.asarray(band).mean()) + 1 for band in picture.split())
    return {
        "brightness": mean / 256,
        "contrast": deviation / mean,
        "sharpness": (float(laplacian.std()) + 0.01) / deviation,
        "redness": red / green,
        "blueness": blue / green,
    }
