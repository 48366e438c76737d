"""Encodes images that are in memory as files, so that they are read as any file is."""

import io
from typing import Any

import numpy as np
from PIL import Image

from components.core.errors import InputError
from components.core.images import depth

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CHANNELS = (1, 3, 4)


def encoded(image: Any, bit_depth: int | None) -> list[bytes]:
    """Takes bytes, an open file, a PIL image, or an array of one image or a batch."""
    if hasattr(image, "read"):
        image = image.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return [bytes(image)]
    if isinstance(image, Image.Image):
        return [_lossless(image)]
    if not hasattr(image, "__array__"):
        raise InputError(
            f"An image is a path, bytes, a PIL image or an array, and not {type(image).__name__}."
        )
    return [_lossless(_from_array(one, bit_depth)) for one in _as_batch(np.asarray(image))]


def _lossless(image: Image.Image) -> bytes:
    kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
    image.save(buffer := io.BytesIO(), kind, exif=image.info.get("exif", b""), compress_level=0)
    return buffer.getvalue()


def _as_batch(array: np.ndarray) -> np.ndarray:
    shaped = array[..., np.newaxis] if array.ndim == 2 else array
    if shaped.ndim not in (3, 4) or shaped.shape[-1] not in _CHANNELS or not shaped.size:
        raise InputError(
            f"An array of the shape {array.shape} is no image. Give (height, width), (height, "
            "width, channels) or (batch, height, width, channels), with the colours as RGB."
        )
    return _in_levels(shaped.reshape(-1, *shaped.shape[-3:]))


def _in_levels(batch: np.ndarray) -> np.ndarray:
    """Floats that are all between 0 and 1 are fractions of white, as in matplotlib."""
    if batch.dtype in (np.uint8, np.uint16):
        return batch
    if batch.dtype.kind not in "biuf" or not 0 <= batch.min() <= batch.max() <= 255:
        raise InputError(
            "An image's values are from 0 to 255, or floats from 0 to 1. Don't normalise them, "
            "since the model does."
        )
    is_fractions = batch.dtype.kind in "bf" and batch.max() <= 1
    return np.asarray(np.rint(batch * (255.0 if is_fractions else 1.0)), np.uint8)


def _from_array(array: np.ndarray, bit_depth: int | None) -> Image.Image:
    array = array[..., 0] if array.shape[-1] == 1 else array
    if array.dtype == np.uint16:
        return depth.scaled(array, bit_depth or depth.FULL)
    return Image.fromarray(array)
