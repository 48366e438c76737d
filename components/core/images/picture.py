"""Decodes an image file to the upright RGB picture that a viewer shows."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from components.core import limits
from components.core.errors import UnusableFileError
from components.core.images import depth
from components.core.images.geometry import UPRIGHT

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .jif .jfi .pjpeg .mpo .png .apng .gif .bmp .dib .webp .tif .tiff .avif "
    ".avifs .jp2 .j2k .j2c .jpc .jpf .jpx .ppm .pgm .pbm .pnm .pfm .heic .heif .hif .tga .pcx .qoi "
    ".sgi .ras .dds".split()
)
MAX_PIXELS = 250_000_000

# Named, because some of Pillow's other readers start programs, such as Ghostscript for EPS.
# TGA has no signature, so it is tried last.
_FORMATS = "JPEG PNG GIF BMP WEBP TIFF AVIF JPEG2000 PPM QOI DDS SUN SGI PCX DIB TGA".split()
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avif|hei[cx])", re.DOTALL
)

# `Picture` applies the recipe's limit in place of Pillow's, which is below a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class Picture:
    """An image file, recognised by its content. Only its header is read until `decode`.

    `bit_depth` is how many bits a 16-bit image uses. It has no effect on any other image.
    """

    def __init__(
        self, data: bytes, max_pixels: int | None = MAX_PIXELS, bit_depth: int | None = None
    ) -> None:
        self.data = data
        with _explained(data):
            self._image = image = Image.open(io.BytesIO(data), formats=_formats_for(data))
        self._is_deep = depth.is_deep(image)
        self._bit_depth = bit_depth if self._is_deep else None
        self.format = "JPEG" if image.format == "MPO" else str(image.format)
        self.mode = image.mode
        width, height = image.size
        if max_pixels is not None and width * height > max_pixels:
            raise UnusableFileError(
                f"has {width:,} x {height:,} pixels, past data.limits.pixels ({max_pixels:,})"
            )
        if max(width, height) > limits.IMAGE_SIDE:
            raise UnusableFileError(
                f"has {width:,} x {height:,} pixels, and a side may have {limits.IMAGE_SIDE:,}"
            )
        self.orientation = _orientation(image)
        self.size = (height, width) if UPRIGHT[self.orientation][0] else (width, height)

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether this is a whole grey or RGB JPEG, which TensorFlow decodes as Pillow does."""
        return self.format == "JPEG" and self.mode in ("RGB", "L") and self.data[-2:] == b"\xff\xd9"

    @property
    def is_servable(self) -> bool:
        """Whether the exported model decodes these bytes to the same picture as `decode`."""
        if self.format == "JPEG":
            return self.mode in ("RGB", "L")
        return self.format == "PNG" and self.orientation == 1 and not self._bit_depth

    @property
    def peak(self) -> int | None:
        """The largest value of a 16-bit image, and None for any other."""
        with _explained(self.data):
            return int(self._samples.max()) if self._is_deep else None

    @cached_property
    def _samples(self) -> NDArray[Any]:
        return depth.samples(self._image, self.data)

    @property
    def is_progressive(self) -> bool:
        return "progressive" in self._image.info

    def decode(self, scale: float = 1.0) -> tuple[Image.Image, float]:
        """Returns the picture and its scale. A JPEG is decoded smaller if `scale` allows."""
        image = self._image
        reduction = 1
        with _explained(self.data):
            if self.format == "JPEG":
                reduction = self._draft(scale)
            # One call into the decoder, which then holds no GIL, in place of one per 64 kB.
            image.decodermaxblock = max(len(self.data), 1 << 16)
            image.load()
            bits = self._bit_depth
            picture = depth.scaled(self._samples, bits) if bits else _as_rgb(image, self.data)
        swap, mirror_x, mirror_y = UPRIGHT[self.orientation]
        for wanted, turn in (
            (swap, Image.Transpose.TRANSPOSE),
            (mirror_x, Image.Transpose.FLIP_LEFT_RIGHT),
            (mirror_y, Image.Transpose.FLIP_TOP_BOTTOM),
        ):
            picture = picture.transpose(turn) if wanted else picture
        return picture, 1 / reduction

    def _draft(self, scale: float) -> int:
        width, height = self._image.size
        reduction = next(n for n in (8, 4, 2, 1) if n == 1 or n * scale <= 1 <= min(self.size) / n)
        drafted = self._image.draft(None, (width // reduction, height // reduction))
        return round(width / drafted[1][2]) if drafted else 1

    def as_png(self) -> bytes:
        buffer = io.BytesIO()
        self.decode()[0].save(buffer, "PNG", compress_level=1, icc_profile=None)
        return buffer.getvalue()


def servable(
    data: bytes, max_pixels: int | None = MAX_PIXELS, bit_depth: int | None = None
) -> bytes:
    """Returns the bytes if the exported model decodes them correctly, else a PNG of them."""
    picture = Picture(data, max_pixels, bit_depth)
    return data if picture.is_servable else picture.as_png()


def has_signature(head: bytes) -> bool:
    """Says whether a file that starts with these bytes is an image in one of the usual formats."""
    return bool(_SIGNATURE.match(head))


def _formats_for(data: bytes) -> list[str]:
    if data[4:8] != b"ftyp":
        return _FORMATS
    # Imported only here, since few data sets need it and each worker would pay for it.
    import pi_heif

    pi_heif.register_heif_opener()
    return ["AVIF", "HEIF"]


def _orientation(image: Image.Image) -> int:
    # Not `getexif`: it also takes XMP's orientation, which browsers and the exported model ignore.
    # A TIFF has no such block, and Pillow turns it upright by itself.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        value = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error, OSError):
        return 1
    return int(value) if isinstance(value, int) and value in UPRIGHT else 1


def _as_rgb(image: Image.Image, data: bytes) -> Image.Image:
    if image.format == "PNG" and "transparency" in image.info and image.mode in ("L", "RGB"):
        _rescale_colour_key(image, bits=data[24])
    if image.mode.startswith(("I", "F")):
        image = _as_8_bits(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _rescale_colour_key(image: Image.Image, bits: int) -> None:
    """Pillow brings a PNG's pixels to 8 bits, and leaves its transparent colour as it was."""
    key = image.info["transparency"]
    if bits == 16 and isinstance(key, tuple):
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif bits < 8 and key < 1 << bits:
        image.info["transparency"] = key * 255 // ((1 << bits) - 1)


def _as_8_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey, which Pillow's own conversion would clip."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535.0
    if image.mode == "F" and values.max() <= 255:
        white = 1.0 if values.max() <= 1 else 255.0
    grey = np.rint(values * (255 / max(white, float(values.max())))).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image


@contextmanager
def _explained(data: bytes) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise UnusableFileError(_why_unidentified(data)) from error
    except Exception as error:  # A damaged file makes Pillow raise almost anything.
        if "truncated" in str(error).lower():
            raise UnusableFileError("is truncated: the file ends before the picture") from error
        if data[4:8] == b"ftyp":
            raise UnusableFileError(f"can't be decoded as HEIC or AVIF: {error}".strip()) from error
        cause = str(error) or type(error).__name__
        raise UnusableFileError(f"can't be decoded: {cause}") from error


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "is empty"
    if data.startswith(b"\xff\xd8"):
        return (
            "is a JPEG that can't be decoded: its header is damaged, or it has 12-bit samples "
            "or a DNL marker"
        )
    if data[4:8] == b"ftyp":
        return "is a video, or a HEIC or AVIF file whose header is damaged"
    if data[:200].isascii():
        return f"is not an image: it starts with the text {data[:24].decode()!r}"
    return "is not an image in a known format"
