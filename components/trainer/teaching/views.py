"""Makes the augmented views on which a student copies its teacher.

Both networks see the very same pixels (Beyer et al., 2022). No view keeps a label, so a crop that
loses a defect, or a mirrored digit, teaches nothing wrong.
"""

import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from components.core.images.views import Pixels

# The least and the most of the area that a view keeps.
_WIDE, _CLOSE, _BLENDED = (0.6, 1.0), (0.2, 0.6), (0.5, 1.0)
_MOST_STRETCH = math.log(4 / 3)
KINDS = 3  # A wide crop, a close one, and a blend of two images.


class View(NamedTuple):
    pixels: Pixels
    sources: tuple[int, int]  # The places of the images that it shows. They may be the same.


def augmented(
    jpegs: Sequence[bytes], number: int, size: tuple[int, int], seed: int
) -> Iterator[View]:
    """Yields so many views of this height and width, of each image in turn."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(jpegs))

    def crop(place: int, areas: tuple[float, float]) -> Image.Image:
        picture = Image.open(io.BytesIO(jpegs[place])).convert("RGB")
        area, stretch = random.uniform(*areas), math.exp(random.uniform(-1, 1) * _MOST_STRETCH)
        sides = np.sqrt([area * stretch, area / stretch]).clip(max=1) * picture.size
        corner = random.random(2) * (picture.size - sides)
        left, top, right, bottom = *corner, *np.minimum(corner + sides, picture.size)
        view = picture.resize(size[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom))
        return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view

    for done in range(number):
        turn, within = divmod(done, len(jpegs))
        first = second = int(order[within])
        if (kind := (turn + within) % KINDS) < 2:
            view = crop(first, _CLOSE if kind else _WIDE)
        else:
            second = int(random.integers(len(jpegs)))
            view = Image.blend(crop(first, _BLENDED), crop(second, _BLENDED), random.random() / 2)
        yield View(np.asarray(view), (first, second))
