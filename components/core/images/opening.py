"""Opens an image file by its content, and says what is wrong with one that can't be read.

It reads JPEG, MPO, PNG, GIF, BMP, WebP, TIFF, DICOM, HEIC, AVIF, JPEG 2000, PNM, TGA, PCX, QOI,
SGI, Sun raster and DDS, and of an animation the first frame. It doesn't read camera raw files, JPEG
XL, EXR, PSD or 12-bit JPEG. DICOM needs its preamble and, for lossless JPEG or JPEG-LS in colour,
one of pydicom's plugins.
"""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from components.core.errors import UnusableFileError
from components.core.images import dicom, layers
from components.core.images.geometry import UPRIGHT
from components.core.images.rendering import Rendering

# Named, because some of Pillow's other readers start programs, such as Ghostscript for EPS.
# TGA has no signature, so it is tried last.
_FORMATS = "JPEG PNG GIF BMP WEBP TIFF AVIF JPEG2000 PPM QOI DDS SUN SGI PCX DIB TGA".split()

# `Picture` applies the recipe's limit in place of Pillow's, which is below a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


def opened(
    data: bytes, rendering: Rendering
) -> tuple[ImageFile.ImageFile | None, layers.Layers | None]:
    """Returns the file as Pillow shows it, if it can; and as bands, if it may have more."""
    if dicom.has_signature(data):
        return None, dicom.Scan(data, rendering.windows)
    tiff = None
    if data.startswith(layers.TIFF_SIGNATURES):
        with suppress(Exception):  # Pillow may read it all the same, or say what is wrong.
            tiff = layers.Tiff(data)
    if tiff and not tiff.suits_pillow:
        return None, tiff
    try:
        image = Image.open(io.BytesIO(data), formats=_formats_for(data))
    except UnidentifiedImageError:
        if tiff and tiff.has_bands:
            return None, tiff
        raise
    return image, tiff or (layers.WithAlpha(image, data) if image.mode in ("LA", "RGBA") else None)


def load(image: ImageFile.ImageFile, data: bytes, scale: float) -> int:
    """Loads the pixels, and returns by how much they were reduced."""
    width, height = image.size
    reduction = next(n for n in (8, 4, 2, 1) if n == 1 or n * scale <= 1 <= min(image.size) / n)
    drafted = image.draft(None, (width // reduction, height // reduction))
    # One call into the decoder, which then holds no GIL, in place of one per 64 kB.
    image.decodermaxblock = max(len(data), 1 << 16)
    image.load()
    return round(width / drafted[1][2]) if drafted else 1


def _formats_for(data: bytes) -> list[str]:
    if data[4:8] != b"ftyp":
        return _FORMATS
    # Imported only here, since few data sets need it and each worker would pay for it.
    import pi_heif

    pi_heif.register_heif_opener()
    return ["AVIF", "HEIF"]


def orientation(image: Image.Image) -> int:
    # Not `getexif`: it also takes XMP's orientation, which browsers and the exported model ignore.
    # A TIFF has no such block, and Pillow turns it upright by itself.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        value = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error, OSError):
        return 1
    return int(value) if isinstance(value, int) and value in UPRIGHT else 1


def in_8_bits(image: Image.Image, data: bytes) -> Image.Image:
    if image.format == "PNG" and "transparency" in image.info and image.mode in ("L", "RGB"):
        _rescale_colour_key(image, bits=data[24])
    return _as_grey_levels(image) if image.mode.startswith(("I", "F")) else image


def _rescale_colour_key(image: Image.Image, bits: int) -> None:
    """Pillow brings a PNG's pixels to 8 bits, and leaves its transparent colour as it was."""
    key = image.info["transparency"]
    if bits == 16 and isinstance(key, tuple):
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif bits < 8 and key < 1 << bits:
        image.info["transparency"] = key * 255 // ((1 << bits) - 1)


def _as_grey_levels(image: Image.Image) -> Image.Image:
    """Scales deep grey, which Pillow's own conversion would clip."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535.0
    if image.mode == "F" and values.max() <= 255:
        white = 1.0 if values.max() <= 1 else 255.0
    grey = np.rint(values * (255 / max(white, float(values.max())))).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


@contextmanager
def explained(data: bytes) -> Iterator[None]:
    try:
        yield
    except UnusableFileError:
        raise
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
