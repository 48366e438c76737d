"""The changes that `tune` tries on a frozen backbone, and the ways to combine those that help."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from components.core.recipe import Recipe
from components.core.recipe.training import RESNET
from cropline.tuning import ranking
from cropline.tuning.trials import ScoredTrial, Settings

HEADS: list[Settings] = [{"train.class_weights": "none"}, {"train.class_weights": "balanced"}]
MIRROR: Settings = {"model.mirror": True}
TURNS: Settings = {"model.turns": True}
_LARGER_BACKBONES = ["hf://facebook/dinov2-base", "hf://timm/resnet50.a1_in1k"]
_SIDES = range(28, 519)
_MOST_DEPTHS = 12
# Lenient, since a change that helps on the subset must still prove itself on all examples.
_SIGNIFICANCE = 0.3


def for_accuracy(recipe: Recipe, source_side: float) -> list[Settings]:
    """Returns the changes that may gain accuracy, the likeliest first.

    `source_side` is the side of a square with the area of a usual example.
    """
    shrunk = source_side / math.sqrt(math.prod(recipe.image.size))
    larger, double = _resized(recipe, 3 / 2), _resized(recipe, 2)
    depths = min(max(2 * recipe.training.depths, 4), _MOST_DEPTHS)
    others = [{"model.depths": depths}, MIRROR, TURNS]
    backbones = _backbones(recipe, _LARGER_BACKBONES)
    if shrunk >= 3:
        return [*double, *larger, *others, *backbones]
    if shrunk > 1:
        return [*larger, *others, *(double if shrunk > 3 / 2 else []), *backbones]
    # Enlarging adds no detail, but it gives a small defect more patches.
    return [*others, *larger, *backbones]


def for_speed(recipe: Recipe) -> list[Settings]:
    # 224 px becomes 112 and 154, which are multiples of DINOv2's patch.
    half, smaller = _resized(recipe, 1 / 2), _resized(recipe, 11 / 16)
    faster = _backbones(recipe, [RESNET])
    both = [backbone | size for backbone in faster for size in half if recipe.tune.max_latency_ms]
    return [*faster, *smaller, *half, *both]


def _backbones(recipe: Recipe, names: list[str]) -> list[Settings]:
    """A backbone that the recipe names is kept."""
    is_open = "backbone" not in recipe.model.model_fields_set
    return [{"model.backbone": name} for name in names if is_open]


def _resized(recipe: Recipe, scale: float) -> list[Settings]:
    """Returns the one setting for that size, or none where it would be too small or too large."""
    height, width = sides = [round(side * scale) for side in recipe.image.size]
    is_usable = all(side in _SIDES for side in sides)
    return [{"image.size": height if height == width else sides}] if is_usable else []


class Gain(NamedTuple):
    """Some settings, and what they are expected to do, against a trial without them."""

    settings: Settings
    credit: float  # Their lead in the score with partial credit.
    slowdown: float


def gain_of(change: Settings, tried: ScoredTrial | None, base: ScoredTrial | None) -> list[Gain]:
    """Returns the change's gain, or nothing where it didn't help or wasn't scored."""
    if not (tried and base and tried.trial.cost and base.trial.cost):
        return []
    lead, chance = ranking.difference(base, tried, "credit")
    slowdown = tried.trial.cost.seconds_per_example / base.trial.cost.seconds_per_example
    return [Gain(change, -lead, slowdown)] if lead < 0 and chance < _SIGNIFICANCE else []


def combinations(gains: Sequence[Gain]) -> list[Gain]:
    """Returns every set of changes to different keys, the one that promises most first."""
    combined = []
    for number in range(1, len(gains) + 1):
        for parts in itertools.combinations(gains, number):
            pairs = [pair for part in parts for pair in part.settings.items()]
            if len(settings := dict(pairs)) == len(pairs):
                credit = sum(part.credit for part in parts)
                combined.append(Gain(settings, credit, math.prod(part.slowdown for part in parts)))
    return sorted(combined, key=lambda gain: -gain.credit)
