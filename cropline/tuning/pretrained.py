"""The search for images with a pretrained backbone.

It tries single changes on a subset, combines those that helped on all examples, and fine-tunes.
"""

from components.core.recipe import Recipe
from cropline.tuning import changes, ranking
from cropline.tuning.changes import Gain
from cropline.tuning.search import Search
from cropline.tuning.trials import ScoredTrial, Settings, Trial

_NEARLY_FLAWLESS = 0.98  # From this score on, more is to be gained in speed than in accuracy.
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
    base, gains = whole or first, []
    for head in changes.HEADS if base else ():
        tried = search.attempt(frozen | head, None if whole else subset)
        gains += changes.gain_of(head, tried, base)
    search.attempt({}, share=0.5)  # The recipe as it is, where that trains more than a head.

    # What is kept for combining the changes on all examples.
    reserve, has_sides = search.seconds_left * (0.5 if subset else 0.25), False
    for change in _in_order(search, base):
        has_time = search.seconds_left > reserve or search.has_begun(frozen | change, subset)
        if not has_time or (change == changes.TURNS and has_sides):
            continue
        tried = search.attempt(frozen | change, subset, 1 - reserve / search.seconds_left)
        gains += changes.gain_of(change, tried, first)
        # A mirrored digit is another digit, and the head on both views shows that.
        if change == changes.MIRROR and tried and first:
            has_sides = ranking.is_beaten(tried, first)
    if first and gains:
        _combine(search, frozen, gains, first)
    for trial in _promising(search.finished(subset), first) if subset else ():
        search.attempt(trial.trial.settings)

    if search.data.passes_parts:  # Fine-tuning would drop its memory of good patches.
        return
    augment: Settings = {"augment.flip": False} if has_sides else {}
    for key, change in (("augment.flip", changes.MIRROR), ("augment.turns", changes.TURNS)):
        if any(gain.settings == change for gain in gains):
            augment[key] = True
    starts = _worth_fine_tuning(search, subset)
    for blocks in (2, None):
        for start in starts:
            _fine_tune(search, start, blocks, augment)


def _in_order(search: Search, base: ScoredTrial | None) -> list[Settings]:
    better = changes.for_accuracy(search.recipe, search.data.source_side)
    faster = changes.for_speed(search.recipe)
    # With no score, the recipe was too slow, or over a limit.
    wants_speed = not base or base.scores.score.mean() >= _NEARLY_FLAWLESS
    return faster + better if wants_speed else better + faster


def _combine(search: Search, frozen: Settings, gains: list[Gain], first: ScoredTrial) -> None:
    """Scores on all examples the most promising set of changes that fits, and any that was begun.

    The best single change follows, since it may do as well in less time.
    """
    cost, most_ms, is_done = first.trial.cost, search.recipe.tune.max_latency_ms, False
    assert cost, "A trial that was scored was timed."
    examples = search.data.examples["train"] + search.data.examples["val"]
    for settings, _, slowdown in changes.combinations(gains):
        seconds = search.embedding_estimate(examples, slowdown * cost.seconds_per_example)
        is_allowed = not most_ms or slowdown * cost.latency_ms <= most_ms
        fits = is_allowed and seconds < search.seconds_left
        if search.has_begun(frozen | settings) or (fits and not is_done):
            is_done |= search.attempt(frozen | settings) is not None
    search.attempt(frozen | max(gains, key=lambda gain: gain.credit).settings)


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


def _promising(tried: list[ScoredTrial], first: ScoredTrial | None) -> list[ScoredTrial]:
    """Returns those that are faster than the first and within chance of the best, fastest first."""
    good = (own for own in ranking.unbeaten(tried) if not first or ranking.is_faster(own, first))
    return sorted(good, key=ranking.latency)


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
