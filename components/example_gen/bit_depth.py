"""Settles how many bits the 16-bit images of a data set use, for all of them together.

Stretching each image by itself would erase the differences in brightness between them.
"""

from components.core.artifacts.manifest import Doubt
from components.core.errors import count
from components.core.images import depth
from components.core.recipe.data import Data
from components.example_gen.item import Item

# An image whose brightest value is below this share of white shows as nearly black.
_DARK = 1 / 8


def choose(items: list[Item], data: Data) -> int | None:
    """Returns the depth to scale by, or None where no image needs it."""
    peaks = [item.peak for item in items if item.peak is not None]
    if data.bit_depth == "auto" or not peaks:
        return depth.smallest_for(peaks)
    return None if data.bit_depth == depth.FULL else data.bit_depth


def doubts(items: list[Item], bit_depth: int | None) -> list[Doubt]:
    """Names the images that this depth turns nearly black, if most are, or that it clips."""
    bits = bit_depth or depth.FULL
    peaks = {item.path: item.peak for item in items if item.peak is not None}
    dark = [path for path, peak in peaks.items() if peak < _DARK * (1 << bits)]
    clipped = [path for path, peak in peaks.items() if bit_depth and peak >= 1 << bits]
    if clipped:
        message = f"data.bit_depth is {bits}, which clips {count(len(clipped), 'image')} to white."
        return [Doubt.of(message, clipped)]
    if 2 * len(dark) > len(peaks) and bits > 8:
        needed = depth.smallest_for(peaks[path] for path in dark)
        message = (
            f"Nearly black when read as {bits} bits: {count(len(dark), 'image')}. If the camera "
            f"gives {needed} bits, set data.bit_depth={needed}."
        )
        return [Doubt.of(message, dark)]
    return []
