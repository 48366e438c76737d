"""The recipe's `crop` and `image`: what an example is cut from, and what the model sees of it."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from components.core.recipe.section import Section

Side = Annotated[int, Field(ge=8, le=4096)]


class Crop(Section):
    mode: Literal["auto", "boxes", "whole"] = "auto"
    """One example per box, or per image. `auto` cuts boxes where they are what is labelled."""
    stored_size: Annotated[int, Field(ge=8, le=8000)] | Literal["auto", "full"] = "auto"
    """Cap on a stored example's short side. `auto` is 8/7 of `image.size`; `full` is no cap."""


_PATCH = 14  # Of the default backbone, in pixels.
_SHORTEST_SIDE = 4 * _PATCH


class Image(Section):
    size: tuple[Side, Side] = (224, 224)
    """What the model sees: one number, or `[height, width]`."""
    fit_shape: bool = Field(default=True, exclude_if=bool)
    """Gives a square size the shape of long images, with as many pixels. Not with a crop.

    The shape is 2, 4 or 8 to 1, where three quarters of the examples are at least 1.7 times as long
    in the same direction.
    """
    eval_crop: str = "resize_crop_1"
    """`crop_resize`, or `resize_crop_P`. The default shows the model the whole frame.

    `resize_crop_32` and `resize_crop_0.875` take the centre, after resizing to size + 32 or size /
    0.875. `crop_resize` takes the centred window of the input's shape, with a margin of 32 pixels.
    """

    @property
    def longest_aspect(self) -> int:
        """How many times as long as wide the input may become, to fit long images."""
        height, width = self.size
        is_free = self.fit_shape and height == width and self.eval_crop == Image().eval_crop
        allowed = (n for n in (8, 4, 2) if is_free and height / math.sqrt(n) >= _SHORTEST_SIDE)
        return next(allowed, 1)

    def at_aspect(self, aspect: float) -> "Image":
        """Returns the settings with their final size. `aspect` is the width over the height."""
        size = self.size
        if aspect != 1 and self.longest_aspect > 1:
            step = _PATCH if size[0] % _PATCH == 0 else 8
            short = step * round(size[0] / math.sqrt(max(aspect, 1 / aspect)) / step)
            long = step * round(size[0] ** 2 / short / step)
            size = (short, long) if aspect > 1 else (long, short)
        return Image(size=size, eval_crop=self.eval_crop)

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return size if isinstance(size, list | tuple) else (size, size)

    @field_validator("eval_crop")
    @classmethod
    def _known_crop(cls, name: str) -> str:
        match = re.fullmatch(r"resize_crop_([0-9]*\.?[0-9]+)", name)
        if name != "crop_resize" and not (match and 0.1 <= float(match[1]) <= 4096):
            raise ValueError(
                f"can't be {name}. Use crop_resize, or resize_crop_P with a fraction "
                "(resize_crop_0.875) or a margin in pixels (resize_crop_32)."
            )
        return name
