"""How pixels of 0..255 become what a backbone expects."""

from typing import NamedTuple

from components.core.artifacts.statistics import ChannelStatistics
from components.core.errors import InputError, nearest


class Normalization(NamedTuple):
    """`pixels * scale + offset`, per channel, after reversing the channels if `bgr`."""

    scale: list[float]
    offset: list[float]
    bgr: bool = False


def standardizing(mean: list[float], std: list[float]) -> Normalization:
    # A constant channel carries nothing, and gets scale 0.
    scale = [1 / value if value else 0.0 for value in std]
    return Normalization(scale, [-m * s for m, s in zip(mean, scale, strict=True)])


IMAGENET = standardizing(
    [255 * v for v in (0.485, 0.456, 0.406)], [255 * v for v in (0.229, 0.224, 0.225)]
)


def named(name: str, data: ChannelStatistics) -> Normalization:
    ranges = [high - low for low, high in zip(data.min, data.max, strict=True)]
    choices = {
        "imagenet": IMAGENET,
        "mean_std": standardizing(data.mean, data.std),
        "min_max": standardizing(data.min, ranges),
        "none": Normalization([1.0] * 3, [0.0] * 3),
    }
    if name not in choices:
        raise InputError(f"normalize can't be {name}. {nearest(name, choices)}")
    return choices[name]
