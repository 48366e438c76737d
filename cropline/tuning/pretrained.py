"""The search for images with a pretrained backbone: from the cheap options to the costly ones."""

from collections.abc import Iterator

from components.core.recipe import Recipe
from components.core.recipe.training import RESNET
from cropline.tuning import ranking
from cropline.tuning.search import Search
from cropline.tuning.trials import ScoredTrial, Settings, Trial

_HEADS: list[Settings] = [
    {"model.regularization": 3},
    {"model.regularization": 1000},
    {"train.class_weights": "none"},
    {"train.class_weights": "balanced"},
]
_MIRROR = {"model.mirror": True}
_SCALES = (1 / 2, 11 / 16, 3 / 2)  # 224 px becomes 112, 154 and 336: all multiples of 14.
_SIDES = range(28, 519)
_FASTER, _SLOWER = [RESNET], ["hf://facebook/dinov2-base", "hf://timm/resnet50.a1_in1k"]
_SUBSET, _SUBSET_PER_CLASS = 300, 10
_EPOCHS = (10, 5, 3)


def applies_to(recipe: Recipe) -> bool:
    return recipe.model.is_pretrained or recipe.model.frozen


def search(search: Search) -> None:
    size = max(_SUBSET, _SUBSET_PER_CLASS * search.data.classes)
    subset = size if 1.5 * size <= search.data.examples["train"] else None
    frozen = _frozen(search.recipe)
    if search.with_settings(frozen).training.loop_only_keys:  # An output has its own loss.
        frozen, subset = frozen | {"model.embeddings": "none"}, None
    first = search.attempt(frozen, subset, share=None)
    whole = search.attempt(frozen, share=0.6)
    for head in _HEADS if whole or first else ():
        search.attempt(frozen | head, None if whole else subset)
    search.attempt({}, share=0.5)  # The recipe as it is, where that trains more than a head.

    # What is kept for taking the best of the subset's trials to all examples.
    reserve, mirrored = search.seconds_left * (0.4 if subset else 0.0), None
    for option in _networks(search.recipe):
        if search.seconds_left > reserve or search.has_begun(frozen | option, subset):
            tried = search.attempt(frozen | option, subset, 1 - reserve / search.seconds_left)
            mirrored = tried if option == _MIRROR else mirrored
    for trial in _promising(search.finished(subset), first) if subset else ():
        search.attempt(trial.trial.settings)

    # A mirrored digit is another digit, and the head on both views shows that.
    has_sides = bool(first and mirrored and ranking.is_beaten(mirrored, first))
    starts = _worth_fine_tuning(search, subset)
    for blocks in (2, None):
        for start in starts:
            _fine_tune(search, start, blocks, {"augment.flip": False} if has_sides else {})


def _frozen(recipe: Recipe) -> Settings:
    """Returns what makes the recipe a solved head on stored embeddings."""
    model = recipe.model
    changes: list[tuple[str, object, object]] = [
        ("model.freeze", True, not model.frozen),
        ("model.head_epochs", 0, model.head_epochs),
        ("model.train_blocks", None, model.train_blocks),
        ("model.embeddings", "auto", model.embeddings == "none"),
        ("model.dropout", 0.0, model.dropout),
        ("train", {}, recipe.train.model_fields_set),
        ("augment", "none", recipe.augment),
    ]
    needed = {key: value for key, value, is_needed in changes if is_needed}
    return {} if recipe.training.uses_embeddings else needed


def _networks(recipe: Recipe) -> Iterator[Settings]:
    """Yields other sizes, views and backbones. A backbone that the recipe names is kept."""
    model = recipe.model
    is_open = "backbone" not in model.model_fields_set
    half, smaller, larger = (_resized(recipe, scale) for scale in _SCALES)
    faster = [{"model.backbone": name} for name in _FASTER if is_open]
    yield from (*half, *smaller, *faster, _MIRROR, *larger)
    yield from ({"model.backbone": name} for name in _SLOWER if is_open)
    if recipe.tune.max_latency_ms:
        yield from (backbone | size for backbone in faster for size in half)


def _resized(recipe: Recipe, scale: float) -> list[Settings]:
    """Returns the one setting for that size, or none where it would be too small or too large."""
    height, width = sides = [round(side * scale) for side in recipe.image.size]
    is_usable = all(side in _SIDES for side in sides)
    return [{"image.size": height if height == width else sides}] if is_usable else []


def _promising(tried: list[ScoredTrial], first: ScoredTrial | None) -> list[ScoredTrial]:
    """Returns those within chance of the best, fastest first. A slower one must score higher."""

    def pays(trial: ScoredTrial) -> bool:
        if first is None or not ranking.is_faster(first, trial):
            return True
        return ranking.difference(trial, first).lead > 0

    return sorted(filter(pays, ranking.unbeaten(tried)), key=ranking.latency)


def _worth_fine_tuning(search: Search, subset: int | None) -> list[Trial]:
    """Returns the winner, unless it is flawless, and the faster networks that might catch up."""
    if not (best := ranking.winner(search.finished())):
        return []
    faster = [own for own in search.finished(subset) if ranking.is_faster(own, best)]
    faster.sort(key=lambda own: -own.scores.score.mean())
    return [own.trial for own in [best] * bool(best.scores.score.nunique() > 1) + faster]


def _fine_tune(search: Search, start: Trial, blocks: int | None, augment: Settings) -> None:
    """Trains for the most epochs that fit in the time, or goes on with those that were begun."""
    undone = "model.freeze", "model.train_blocks", "augment"
    settings = {key: value for key, value in start.settings.items() if key not in undone}
    settings |= {"model.freeze": False, **augment}
    if blocks or search.recipe.model.train_blocks:
        settings["model.train_blocks"] = blocks
    options = [settings | {"train.epochs": epochs} for epochs in _EPOCHS]
    begun = [option for option in options if search.has_begun(option)]
    fitting = [
        o for o in options if start.cost and search.estimate(o, start.cost) < search.seconds_left
    ]
    for option in (begun or fitting)[:1]:
        search.attempt(option)
