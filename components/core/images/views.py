"""Crops and resizes a picture in NumPy, to the pixels that `tensors.py` gives in TensorFlow."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from components.core.images.geometry import MARGIN, Box, capped, resized_for_crop
from components.core.recipe.image import Image

Pixels = NDArray[np.uint8]  # [height, width, 3]
# Gives a picture at no less than the scale that it is asked for, and the scale that it has.
Decode = Callable[[float], tuple[Pixels, float]]

_REDUCTIONS = (8, 4, 2, 1)  # By which a JPEG can be decoded smaller.
# A JPEG that is decoded at twice the stored size gives nearly the pixels that a whole one does.
_SPARE_SCALE = 2
_STRIP = 2048  # Numbers of a row that are float32 at once, so a huge image needs little memory.
_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table of this size.


def as_stored(decode: Decode, size: tuple[int, int], box: Box, short_side: int | None) -> Pixels:
    """Cuts a box out of a picture of this width and height, and shrinks it as Transform does."""
    left, top, right, bottom = box.pixels(*size)
    width, height = capped(right - left, bottom - top, short_side)
    needed = _SPARE_SCALE * max(width / (right - left), height / (bottom - top))
    picture, scale = decode(1 / next(n for n in _REDUCTIONS if n * needed <= 1 or n == 1))
    rows = slice(math.floor(top * scale), math.ceil(bottom * scale))
    columns = slice(math.floor(left * scale), math.ceil(right * scale))
    part = picture[rows, columns]
    if part.shape[:2] == (height, width):
        return part
    down = _antialiased(len(part), height, top * scale % 1, (bottom - top) * scale)
    across = _antialiased(part.shape[1], width, left * scale % 1, (right - left) * scale)
    return _resized(part, down, across)


def evaluation_view(image: Pixels, settings: Image) -> Pixels:
    """Crops and resizes a stored example for the model."""
    size = settings.size
    if settings.eval_crop == "crop_resize":
        sides, target = np.array(image.shape[:2]), np.array(size, np.float32)
        scale = (sides.astype(np.float32) / (target + MARGIN)).min()
        height, width = (target * scale + 1e-3).astype(int).clip(1)
        top, left = (sides - (height, width) + 1) // 2
        return _bicubic_resize(image[top : top + height, left : left + width], size)
    height, width = resized_for_crop(size, settings.eval_crop)
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    return _bicubic_resize(image, (height, width))[top : top + size[0], left : left + size[1]]


def _bicubic_resize(image: Pixels, size: tuple[int, int]) -> Pixels:
    return _resized(image, _bicubic(image.shape[0], size[0]), _bicubic(image.shape[1], size[1]))


def _resized(image: Pixels, down: sparse.csr_array, across: sparse.csr_array) -> Pixels:
    """Applies a matrix of weights to the rows, and another to the columns."""
    rows, height = image.reshape(len(image), -1), down.shape[0]
    turned = np.empty((rows.shape[1], height), np.float32)
    for start in range(0, rows.shape[1], _STRIP):
        strip = rows[:, start : start + _STRIP].astype(np.float32)
        turned[start : start + _STRIP] = (down @ strip).T
    values = across @ turned.reshape(image.shape[1], -1)
    values += 0.5
    levels: Pixels = values.clip(0, 255, out=values).astype(np.uint8)
    return np.ascontiguousarray(levels.reshape(-1, height).T).reshape(height, -1, 3)


@functools.lru_cache(maxsize=256)
def _antialiased(before: int, after: int, start: float, length: float) -> sparse.csr_array:
    """Returns the weights of a triangle filter that shrinks `length` pixels, from `start` on."""
    step = length / after
    centres, radius = start + (np.arange(after)[:, np.newaxis] + 0.5) * step, max(step, 1)
    taps = np.ceil(centres - radius - 0.5) + np.arange(math.floor(2 * radius) + 1)
    return _matrix(taps, (1 - np.abs(taps + 0.5 - centres) / radius).clip(0), before)


@functools.lru_cache(maxsize=256)
def _bicubic(before: int, after: int) -> sparse.csr_array:
    """Returns the weights of Keys's kernel with a = -0.5, which is not widened when it shrinks."""
    step = np.float32(before) / np.float32(after)
    centres = (np.arange(after, dtype=np.float32)[:, np.newaxis] + 0.5) * step - 0.5
    offsets = np.rint(centres % 1 * _BICUBIC_STEPS) / _BICUBIC_STEPS
    gap = np.abs(np.arange(-1, 3) - offsets)
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, ((-0.5 * gap + 2.5) * gap - 4) * gap + 2
    return _matrix(np.floor(centres) + np.arange(-1, 3), np.where(gap <= 1, near, far), before)


def _matrix(taps: NDArray[Any], weights: NDArray[Any], before: int) -> sparse.csr_array:
    """Takes a row of places and weights for each new pixel. Places outside the image are unused."""
    weights = weights * ((taps >= 0) & (taps < before))
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    places = taps.clip(0, before - 1).astype(np.int32)
    starts = np.arange(0, taps.size + 1, taps.shape[1], dtype=np.int32)
    return sparse.csr_array((weights.ravel(), places.ravel(), starts), (len(taps), before))
