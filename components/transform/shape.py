"""Chooses the shape of the model's input from the shapes of the training examples."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from components.core.images.geometry import Box

# Up to 1.68 to 1 the input stays square, so that photos of 4:3 and 3:2 do. From there it takes the
# nearest power of two, so that new images seldom change it, and with it every embedding.
_ROUNDS_UP_FROM = 0.75


def example_sizes(images: pa.Table, cuts_boxes: bool) -> NDArray[np.float64]:
    """Returns the height and width of each example in these rows of the manifest."""
    sizes = np.stack([images[side].to_numpy() for side in ("height", "width")], axis=1)
    boxes = images["boxes"].combine_chunks()
    if not cuts_boxes or not len(corners := boxes.flatten()):
        return sizes.astype(float)
    left, top, right, bottom = (corners.field(name).to_numpy() for name in Box._fields[1:])
    owners = pc.list_parent_indices(boxes).to_numpy()
    return np.asarray(sizes[owners] * np.stack([bottom - top, right - left], axis=1))


def aspect(sizes: NDArray[np.float64], longest: int) -> float:
    """Returns the input's width over its height. Three quarters of the examples are that long."""
    tallest, widest = np.quantile(np.log2(sizes[:, 1] / sizes[:, 0]), [0.25, 0.75])
    exponent = max(tallest, 0) + min(widest, 0)
    doublings = min(math.floor(abs(exponent) + 1 - _ROUNDS_UP_FROM), math.log2(longest))
    return float(2 ** math.copysign(doublings, exponent))
