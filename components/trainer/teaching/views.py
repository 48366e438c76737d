"""Makes the augmented views on which a student copies its teacher.

Both networks see the very same pixels (Beyer et al., 2022). No view keeps a label, so a crop that
loses a defect, or a mirrored digit, teaches nothing wrong.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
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
    pictures: Iterable[Pixels], each: float, size: tuple[int, int], seed: int
) -> Iterator[View]:
    """Yields views of this height and width: on average, `each` of them for each picture."""
    random, kinds = np.random.default_rng(seed), cycle((_WIDE, _CLOSE, _BLENDED))

    def crop(picture: Image.Image, areas: tuple[float, float]) -> Image.Image:
        area, stretch = random.uniform(*areas), math.exp(random.uniform(-1, 1) * _MOST_STRETCH)
        sides = np.sqrt([area * stretch, area / stretch]).clip(max=1) * picture.size
        corner = random.random(2) * (picture.size - sides)
        left, top, right, bottom = np.append(corner, np.minimum(corner + sides, picture.size))
        view = picture.resize(size[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom))
        return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view

    previous = None
    for place, picture in enumerate(map(Image.fromarray, pictures)):
        for kind in islice(kinds, int((place + 1) * each) - int(place * each)):
            view, other = crop(picture, kind), place
            if kind == _BLENDED and previous:
                view, other = (
                    Image.blend(view, crop(previous, kind), random.random() / 2),
                    place - 1,
                )
            yield View(np.asarray(view), (place, other))
        previous = picture
