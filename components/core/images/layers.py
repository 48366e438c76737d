"""Files whose values Pillow doesn't give whole: many bands, several pages, or deep colour."""

import io
import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from components.core.errors import UnusableFileError, count

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB = 1, 2  # TIFF's photometric interpretations.
_GDAL_NO_DATA = 42113

# What they would log of a damaged file ends up as the reason for its quarantine.
for _name in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class Layers(Protocol):
    """A file as a stack of bands, page after page."""

    size: tuple[int, int]
    samples: int  # Bands of one page.
    pages: int
    is_deep: bool = False  # Whether it has 16 bits, of which Pillow shows only 8 beside alpha.

    def page(self, number: int) -> NDArray[Any]:
        """Returns a page's values, by row, column and band."""


def chosen(layers: Layers, bands: Sequence[int]) -> NDArray[Any]:
    """Returns the values of these bands, which count from 1."""
    if max(bands) > (total := layers.samples * layers.pages):
        raise UnusableFileError(
            f"has {count(total, 'band')}, and data.bands asks for band {max(bands)}"
        )
    places = [divmod(band - 1, layers.samples) for band in bands]
    pages = {number: layers.page(number) for number in dict(places)}
    if any(page.shape != (*layers.size[::-1], layers.samples) for page in pages.values()):
        raise UnusableFileError("has pages of different sizes, so they are no bands of one image")
    return np.dstack([pages[number][..., band] for number, band in places])


class Tiff(Layers):
    def __init__(self, data: bytes) -> None:
        import tifffile  # Only here, since each worker would pay for it.

        first, *others = tifffile.TiffFile(io.BytesIO(data)).pages
        self._first = first = first.aspage()
        self.size, self.samples = (first.imagewidth, first.imagelength), first.samplesperpixel
        # Thumbnails, overviews and masks repeat the first page, and aren't always marked so.
        self._pages = [first] + [
            page
            for page in (other.aspage() for other in others)
            if not (page.is_reduced or page.is_mask)
            and 2 * page.imagewidth * page.imagelength > first.imagewidth * first.imagelength
        ]
        self.pages = len(self._pages)
        self.orientation = first.tags.valueof("Orientation", 1)
        self.has_alpha = any(first.extrasamples)
        self.dtype = np.dtype(first.dtype)
        self.is_deep = self.dtype == np.uint16

    @property
    def has_bands(self) -> bool:
        """Whether its values are levels of grey or RGB, and not a palette's or a printer's."""
        return self._first.photometric in (_GREY, _RGB) and self.dtype.kind != "b"

    @property
    def suits_pillow(self) -> bool:
        """Whether the first page is a usual picture, perhaps with alpha, which Pillow reads."""
        first = self._first
        if not self.has_bands:
            return True
        colours = 3 if first.photometric == _RGB else 1
        if self.samples == 1:
            return self.dtype.name in "uint8 uint16 uint32 int16 int32 float32".split()
        is_usual = self.dtype == np.uint8 or (
            self.dtype == np.uint16 and colours == 3 and first.planarconfig == 1
        )
        return is_usual and self.samples == colours + self.has_alpha

    @cached_property
    def no_data(self) -> float | None:
        """The value that a GeoTIFF has where nothing was measured."""
        return float(self._first.nodata) if _GDAL_NO_DATA in self._first.tags else None

    def page(self, number: int) -> NDArray[Any]:
        page = self._pages[number]
        if page.shaped != self._first.shaped or page.imagedepth > 1:
            raise UnusableFileError("is a volume, or has pages of different sizes")
        # The axes are separate bands, depth, rows, columns, and interleaved bands.
        values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.asarray(np.moveaxis(values, 0, -1).reshape(*self.size[::-1], -1))


class WithAlpha(Layers):
    """An image of any other format whose alpha is read as a band."""

    pages = 1

    def __init__(self, image: Image.Image, data: bytes) -> None:
        self._image, self._data, self.size = image, data, image.size
        self.is_deep = image.format == "PNG" and data[24] == 16
        # Pillow calls 16-bit grey with alpha RGBA.
        self.samples = 2 if self.is_deep and data[25] == 4 else len(image.getbands())

    def page(self, number: int) -> NDArray[Any]:
        if not self.is_deep:
            return np.asarray(self._image)
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(self._data))
