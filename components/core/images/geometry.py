"""Boxes, orientations and sizes: the arithmetic that Transform and the exported model share."""

from typing import NamedTuple

# For each EXIF orientation, what turns the stored pixels upright, in this order:
# swap the axes, mirror left to right, mirror top to bottom.
UPRIGHT = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

# A stored example's long side is at most this many times the cap on its short side.
LONGEST_ASPECT = 8
MARGIN = 32  # Around the window of `crop_resize`, in pixels of the result.


class Box(NamedTuple):
    """A labelled rectangle, in fractions of the upright image."""

    label: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.xmin, self.ymin, self.xmax, self.ymax

    @property
    def text(self) -> str:
        """Its corners as people read them. It is empty for the whole image."""
        is_whole = self.corners == (0, 0, 1, 1)
        return "" if is_whole else " ".join(f"{corner:.4f}" for corner in self.corners)

    @classmethod
    def from_text(cls, text: str) -> "Box":
        return cls("", *map(float, text.split())) if text else whole("")

    def turned_upright(self, orientation: int) -> "Box":
        """Maps a box that was drawn on the stored pixels onto the upright image."""
        swap, mirror_x, mirror_y = UPRIGHT[orientation]
        x0, y0, x1, y1 = (self.ymin, self.xmin, self.ymax, self.xmax) if swap else self.corners
        x0, x1 = (1 - x1, 1 - x0) if mirror_x else (x0, x1)
        y0, y1 = (1 - y1, 1 - y0) if mirror_y else (y0, y1)
        return Box(self.label, x0, y0, x1, y1)

    def pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Returns left, top, right and bottom in whole pixels, at least one pixel apart."""
        left = min(round(self.xmin * width), width - 1)
        top = min(round(self.ymin * height), height - 1)
        right = max(round(self.xmax * width), left + 1)
        bottom = max(round(self.ymax * height), top + 1)
        return left, top, right, bottom


def whole(label: str) -> Box:
    return Box(label, 0.0, 0.0, 1.0, 1.0)


def capped(width: int, height: int, short_side: int | None) -> tuple[int, int]:
    """Returns the size at which a picture is stored. It is never enlarged."""
    if short_side is None:
        return width, height
    scale = min(
        1, short_side / min(width, height), LONGEST_ASPECT * short_side / max(width, height)
    )
    return max(1, round(width * scale)), max(1, round(height * scale))


def quarter_turns(size: tuple[int, int]) -> list[int]:
    """Returns the numbers of quarter turns after which a picture has the same shape."""
    return [0, 1, 2, 3] if size[0] == size[1] else [0, 2]


def resized_for_crop(size: tuple[int, int], eval_crop: str) -> tuple[int, int]:
    """Returns the height and width to which `resize_crop_P` resizes before it crops."""
    p = float(eval_crop.removeprefix("resize_crop_"))
    height, width = (round(side + p if p > 1 else side / p) for side in size)
    return height, width
