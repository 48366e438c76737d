"""Encodes images that are in memory as files, so that they are read as any file is."""

import io
from typing import Any

import numpy as np
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CHANNELS = (1, 3, 4)


def encoded(image: Any, card: ModelCard) -> list[bytes]:
    """Takes bytes, an open file, a PIL image, or an array of one image or a batch."""
    if hasattr(image, "read"):
        image = image.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return [bytes(image)]
    if isinstance(image, Image.Image):
        if card.rendering.bands and image.format == "TIFF":  # Its other pages may be bands.
            image.save(buffer := io.BytesIO(), "TIFF", save_all=True)
            return [buffer.getvalue()]
        return [_lossless(image)]
    if not hasattr(image, "__array__"):
        raise InputError(
            f"An image is a path, bytes, a PIL image or an array, and not {type(image).__name__}."
        )
    return [_from_array(one, card) for one in _as_batch(np.asarray(image), card)]


def _lossless(image: Image.Image) -> bytes:
    kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
    about = {key: image.info[key] for key in ("exif", "icc_profile") if key in image.info}
    image.save(buffer := io.BytesIO(), kind, compress_level=0, **about)
    return buffer.getvalue()


def _as_batch(array: np.ndarray, card: ModelCard) -> np.ndarray:
    shaped = array[..., np.newaxis] if array.ndim == 2 else array
    is_shaped = shaped.ndim in (3, 4) and shaped.size
    if not is_shaped or (shaped.shape[-1] not in _CHANNELS and not card.rendering.bands):
        raise InputError(
            f"An array of the shape {array.shape} is no image. Give (height, width), (height, "
            "width, channels) or (batch, height, width, channels), with the colours as RGB."
        )
    return shaped.reshape(-1, *shaped.shape[-3:])


def _from_array(array: np.ndarray, card: ModelCard) -> bytes:
    """Each image is judged by its own values, so that the rest of its batch has no say."""
    is_measured = card.rendering.float_range and array.dtype.kind in "fi"
    if array.dtype not in (np.uint8, np.uint16) and not is_measured:
        array = _in_levels(array)
    if array.dtype == np.uint8 and array.shape[-1] in _CHANNELS:
        return _lossless(Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array))
    import tifffile

    # Pillow writes neither deep colour nor more bands. Any beyond the colours are not alpha.
    colours, bands = 3 if array.shape[-1] >= 3 else 1, array.shape[-1]
    tifffile.imwrite(
        buffer := io.BytesIO(),
        array[..., 0] if bands == 1 else array,
        photometric="rgb" if colours == 3 else "minisblack",
        planarconfig="contig" if bands > 1 else None,
        extrasamples=[0] * (bands - colours),
    )
    return buffer.getvalue()


def _in_levels(array: np.ndarray) -> np.ndarray:
    """Floats that are all between 0 and 1 are fractions of white, as in matplotlib."""
    if array.dtype.kind not in "biuf" or not 0 <= array.min() <= array.max() <= 255:
        raise InputError(
            "An image's values are from 0 to 255, or floats from 0 to 1. Don't normalise them, "
            "since the model does."
        )
    is_fractions = array.dtype.kind in "bf" and array.max() <= 1
    return np.asarray(np.rint(array * (255.0 if is_fractions else 1.0)), np.uint8)
