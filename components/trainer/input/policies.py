"""RandAugment and AutoAugment: which operations each image gets, and how strongly.

To add one, write a function of one uint8 image and a `Strength`, and name it in `OPERATIONS`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from components.core.recipe.augment import Augment
from components.trainer.input import colour, warps

# The published pixel amounts are for images of this size.
_REFERENCE_SIDE = 224


class Strength(NamedTuple):
    m: float  # The magnitude over 10. Negative for the other direction of a signed operation.
    reach: int  # Pixels that a translation covers at m = 1.
    place: tf.Tensor  # Two uniform numbers.

    @property
    def factor(self) -> float:
        return 1.8 * self.m + 0.1


def _pixels(amount: float, side: int) -> float:
    return amount * side / _REFERENCE_SIDE


def _whole(value: float) -> int:
    """Rounds down, though not 110 * 0.7 to 76."""
    return int(value + 1e-6)


OPERATIONS: dict[str, Callable[[tf.Tensor, Strength], tf.Tensor]] = {
    "AutoContrast": lambda image, _: colour.auto_contrast(image),
    "Equalize": lambda image, _: colour.equalize(image),
    "Invert": lambda image, _: colour.invert(image),
    "Posterize": lambda image, s: colour.posterize(image, min(max(_whole(4 * s.m), 1), 8)),
    "Solarize": lambda image, s: colour.solarize(image, _whole(256 * s.m)),
    "SolarizeAdd": lambda image, s: colour.solarize_add(image, _whole(110 * s.m)),
    "Color": lambda image, s: colour.color(image, s.factor),
    "Contrast": lambda image, s: colour.contrast(image, s.factor),
    "Brightness": lambda image, s: colour.brightness(image, s.factor),
    "Sharpness": lambda image, s: colour.sharpness(image, s.factor),
    "Rotate": lambda image, s: warps.rotate(image, 30 * s.m),
    "ShearX": lambda image, s: warps.shear_x(image, 0.3 * s.m),
    "ShearY": lambda image, s: warps.shear_y(image, 0.3 * s.m),
    "TranslateX": lambda image, s: warps.translate_x(image, _pixels(s.reach * s.m, image.shape[1])),
    "TranslateY": lambda image, s: warps.translate_y(image, _pixels(s.reach * s.m, image.shape[0])),
    "Cutout": lambda image, s: warps.cutout(
        image, _whole(_pixels(40 * s.m, min(image.shape[:2]))), s.place
    ),
}
SIGNED = frozenset({"Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"})

# AutoAugment's ImageNet policy v0 (Cubuk et al., 2019): operation, probability and magnitude.
AUTOAUGMENT_V0 = (
    (("Equalize", 0.8, 1), ("ShearY", 0.8, 4)),
    (("Color", 0.4, 9), ("Equalize", 0.6, 3)),
    (("Color", 0.4, 1), ("Rotate", 0.6, 8)),
    (("Solarize", 0.8, 3), ("Equalize", 0.4, 7)),
    (("Solarize", 0.4, 2), ("Solarize", 0.6, 2)),
    (("Color", 0.2, 0), ("Equalize", 0.8, 8)),
    (("Equalize", 0.4, 8), ("SolarizeAdd", 0.8, 3)),
    (("ShearX", 0.2, 9), ("Rotate", 0.6, 8)),
    (("Color", 0.6, 1), ("Equalize", 1.0, 2)),
    (("Invert", 0.4, 9), ("Rotate", 0.6, 0)),
    (("Equalize", 1.0, 9), ("ShearY", 0.6, 3)),
    (("Color", 0.4, 7), ("Equalize", 0.6, 0)),
    (("Posterize", 0.4, 6), ("AutoContrast", 0.4, 7)),
    (("Solarize", 0.6, 8), ("Color", 0.6, 9)),
    (("Solarize", 0.2, 4), ("Rotate", 0.8, 9)),
    (("Rotate", 1.0, 7), ("TranslateY", 0.8, 9)),
    (("ShearX", 0.0, 0), ("Solarize", 0.8, 4)),
    (("ShearY", 0.8, 0), ("Color", 0.6, 4)),
    (("Color", 1.0, 0), ("Rotate", 0.6, 2)),
    (("Equalize", 0.8, 4), ("Equalize", 0.0, 8)),
    (("Equalize", 1.0, 4), ("AutoContrast", 0.6, 2)),
    (("ShearY", 0.4, 7), ("SolarizeAdd", 0.6, 7)),
    (("Posterize", 0.8, 2), ("Solarize", 0.6, 10)),
    (("Solarize", 0.6, 8), ("Equalize", 0.6, 1)),
    (("Color", 0.8, 6), ("Rotate", 0.4, 5)),
)


class Policy:
    """Plans a batch's operations as numbers, so that applying one is a jump, not 16 tests."""

    def __init__(self, augment: Augment) -> None:
        self._random = augment.randaugment
        if self._random:
            self.layers, self._reach = self._random.layers, 100
            moves = [(name, self._random.magnitude) for name in OPERATIONS]
        else:
            self.layers, self._reach = 2, 250
            moves = [(name, magnitude) for pair in AUTOAUGMENT_V0 for name, _, magnitude in pair]
        signed = [[(name, m), (name, -m if name in SIGNED else m)] for name, m in moves]
        self.branches = sorted({move for pair in signed for move in pair})
        self._numbers = [[self.branches.index(move) for move in pair] for pair in signed]

    @property
    def draws(self) -> int:
        return 5 * self.layers

    def plan(self, draws: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each example and layer: a branch, which is past the last for none, and a place."""
        draws = tf.reshape(draws, [-1, self.layers, 5])
        choice, chance, sign = (draws[..., n] for n in range(3))
        if self._random:
            move = tf.cast(choice * len(OPERATIONS), tf.int32)
            taken = tf.ones_like(move, tf.bool)
        else:
            move = 2 * tf.cast(choice[:, :1] * len(AUTOAUGMENT_V0), tf.int32) + [0, 1]
            taken = chance < tf.gather([p for pair in AUTOAUGMENT_V0 for _, p, _ in pair], move)
        branch = tf.gather_nd(
            self._numbers, tf.stack([move, tf.cast(sign < 0.5, tf.int32)], axis=2)
        )
        return tf.where(taken, branch, len(self.branches)), draws[..., 3:]

    def apply(self, image: tf.Tensor, branches: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        def layer(n: tf.Tensor, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            place = places[n]
            choices = [
                partial(OPERATIONS[name], image, Strength(magnitude / 10, self._reach, place))
                for name, magnitude in self.branches
            ]
            return n + 1, tf.switch_case(branches[n], [*choices, lambda: image])

        return tf.while_loop(lambda n, _: n < self.layers, layer, (0, image))[1]
