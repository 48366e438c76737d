"""Per-channel statistics that add up exactly, whatever the order of the images."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

_LEVELS = np.arange(256, dtype=np.int64)
_POWERS = np.stack([_LEVELS, _LEVELS**2], axis=1)


class Moments(NamedTuple):
    pixels: int
    sums: list[int]
    squares: list[int]
    lowest: list[int]
    highest: list[int]


class ChannelStatistics(BaseModel):
    """The statistics of red, green and blue, from 0 to 255."""

    min: list[float]
    max: list[float]
    mean: list[float]
    std: list[float]


def histogram(picture: Image.Image) -> NDArray[np.int64]:
    return np.array(picture.histogram(), np.int64).reshape(3, 256)


def moments(counts: NDArray[np.int64]) -> Moments:
    sums, squares = (counts @ _POWERS).T.tolist()
    present = counts > 0
    lowest, highest = present.argmax(axis=1), 255 - present[:, ::-1].argmax(axis=1)
    return Moments(int(counts[0].sum()), sums, squares, lowest.tolist(), highest.tolist())


def summarize(total: Moments) -> ChannelStatistics:
    n = total.pixels
    return ChannelStatistics(
        min=list(total.lowest),
        max=list(total.highest),
        mean=[value / n for value in total.sums],
        std=[(n * q - s * s) ** 0.5 / n for s, q in zip(total.sums, total.squares, strict=True)],
    )
