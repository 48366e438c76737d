"""The settings of augmentation, and the short names that stand for them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from components.core.recipe.section import Fraction, Section

_CROPS: dict[str, dict[str, Any]] = {
    "mild": {},
    "imagenet": {"area": (0.08, 1), "min_covered": 0.1, "aspect_of": "square"},
    "none": {"area": (1, 1), "aspect": (1, 1)},
}
_PART = re.compile(
    r"(?P<cutmix>cutmix)|(?P<mixup>mixup)(?:_(?P<alpha>[0-9]*\.?[0-9]+))?"
    r"|(?P<autoaugment>autoaugment)|(?P<randaugment>randaugment)_(?P<m>[0-9]{1,4})"
)


class RandomCrop(Section):
    """`mild`, `imagenet`, `none`, or these keys."""

    area: tuple[Annotated[float, Field(gt=0, le=1)], Annotated[float, Field(gt=0, le=1)]] = (0.6, 1)
    """The least and the most of the picture's area that a crop keeps."""
    aspect: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)
    """The least and the most width over height."""
    aspect_of: Literal["frame", "square"] = "frame"
    """Whether an aspect of 1 is the picture's own shape, or a square."""
    min_covered: Fraction = 0.0
    """A drawn crop that covers less of the picture than this is drawn again."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if value is False or isinstance(value, str):
            if (value or "none") not in _CROPS:
                raise ValueError(f"can't be {value}. Use mild, imagenet, none or a mapping.")
            return _CROPS[value or "none"]
        return value

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.area[0] > self.area[1] or self.aspect[0] > self.aspect[1]:
            raise ValueError("takes area and aspect as [least, most].")
        return self


class RandAugment(Section):
    layers: Annotated[int, Field(ge=1, le=20)] = 2
    """Operations for each image."""
    magnitude: Annotated[float, Field(ge=0, le=30)] = 9
    """Their strength; 10 is the full strength of the published table."""


class Augment(Section):
    """`none`, a short name such as `cutmix_mixup_randaugment_405`, or these keys.

    A frozen backbone has none unless you give it. A short name joins any of `cutmix`, `mixup` or
    `mixup_ALPHA`, and `autoaugment` or `randaugment_M`. ALPHA is 0.2 by default. An M above 100
    means M // 100 layers at magnitude M % 100. A name changes neither `crop` nor `flip`.
    """

    name: str | None = None
    """A short name. The keys beside it override it."""
    crop: RandomCrop = RandomCrop()
    """The random crop. `imagenet` keeps 10% to 100% of the area."""
    flip: bool = False
    """Mirrors half of the images, for data whose label never depends on left and right."""
    turns: bool = False
    """Turns each image by some quarters, for data with no upright. By halves if it isn't square."""
    randaugment: RandAugment | None = None
    """Off unless it is given."""
    autoaugment: bool = False
    """AutoAugment's ImageNet policy v0."""
    mixup: PositiveFloat | None = None
    """MixUp's alpha."""
    cutmix: bool = False
    """Pastes a rectangle of another image of the batch."""
    mix_by: Literal["example", "batch"] = "example"
    """With both mixes: half of each batch gets each, or each batch gets one of them at random."""
    order: Literal["before_mixing", "after_mixing"] = "before_mixing"
    """When RandAugment or AutoAugment is applied."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if value is False or isinstance(value, str):
            value = {"name": value or "none"}
        if isinstance(value, dict) and isinstance(value.get("name"), str):
            return {**_spelled_out(value["name"]), **value, "name": None}
        return value

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if self.autoaugment and self.randaugment:
            raise ValueError("takes autoaugment or randaugment, not both.")
        return self

    @property
    def mixes(self) -> bool:
        return self.cutmix or self.mixup is not None

    @property
    def crops(self) -> bool:
        return self.crop != NO_AUGMENT.crop


def _spelled_out(name: str) -> dict[str, Any]:
    if name == "none":
        return {"crop": "none"}
    parts = list(_PART.finditer(name))
    keys: dict[str, Any] = {}
    for part in parts:
        if part["mixup"]:
            keys["mixup"] = float(part["alpha"] or 0.2)
        elif part["randaugment"]:
            m = int(part["m"])
            layers, magnitude = divmod(m, 100) if m > 100 else (2, m)
            keys["randaugment"] = {"layers": layers, "magnitude": magnitude}
        else:
            keys[part[0]] = True
    if not parts or len(keys) < len(parts) or "_".join(part[0] for part in parts) != name:
        raise ValueError(
            f"can't be {name!r}. A short name is none, or joins with _ any of cutmix, mixup or "
            "mixup_ALPHA, and autoaugment or randaugment_M, each once: "
            "cutmix_mixup_randaugment_405."
        )
    return keys


NO_AUGMENT = Augment.model_validate("none")
