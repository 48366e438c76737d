"""Decodes an image file to the upright RGB picture that a viewer shows."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from components.core.errors import UnusableFileError
from components.core.images.geometry import UPRIGHT

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .gif .bmp .webp .tif .tiff .avif .jp2 .ppm .pgm .heic .heif".split()
)
MAX_PIXELS = 250_000_000

# Named, because some of Pillow's other readers start programs, such as Ghostscript for EPS.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")

# `Picture` applies the recipe's limit in place of Pillow's, which is below a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class Picture:
    """An image file, recognised by its content. Only its header is read until `decode`."""

    def __init__(self, data: bytes, max_pixels: int | None = MAX_PIXELS) -> None:
        self.data = data
        with _explained(data):
            self._image = image = Image.open(io.BytesIO(data), formats=_FORMATS)
        self.format = "JPEG" if image.format == "MPO" else str(image.format)
        self.mode = image.mode
        width, height = image.size
        if max_pixels is not None and width * height > max_pixels:
            raise UnusableFileError(
                f"has {width:,} x {height:,} pixels, past data.limits.pixels ({max_pixels:,})"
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
        return self.format == "PNG" and self.orientation == 1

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
            picture = _as_rgb(image, self.data)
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


def servable(data: bytes, max_pixels: int | None = MAX_PIXELS) -> bytes:
    """Returns the bytes if the exported model decodes them correctly, else a PNG of them."""
    picture = Picture(data, max_pixels)
    return data if picture.is_servable else picture.as_png()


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
        raise UnusableFileError(f"can't be decoded: {error or type(error).__name__}") from error


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "is empty"
    if data.startswith(b"\xff\xd8"):
        return (
            "is a JPEG that can't be decoded: its header is damaged, or it has 12-bit samples "
            "or a DNL marker"
        )
    if data[4:8] == b"ftyp":
        return "is HEIC or a video: convert it to JPEG"
    if data[:200].isascii():
        return f"is not an image: it starts with the text {data[:24].decode()!r}"
    return "is not an image in a known format"
