"""Turns the shapes that annotation tools write into the corners of a box."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

Corners = tuple[float, float, float, float]  # xmin, ymin, xmax and ymax.


def of_corners(x0: float, y0: float, x1: float, y1: float) -> Corners:
    return x0, y0, x1, y1


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(points: Iterable[Sequence[Any]]) -> Corners:
    """Returns the box around a polygon."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def turned(corners: Corners, degrees: float, centre: complex | None = None) -> Corners:
    """Returns the box around one that is turned clockwise about `centre`, or its own."""
    if not degrees:
        return corners
    if centre is None:
        centre = complex(sum(corners[::2]), sum(corners[1::2])) / 2
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = [centre + (complex(x, y) - centre) * turn for x in corners[::2] for y in corners[1::2]]
    return around((point.real, point.imag) for point in points)
