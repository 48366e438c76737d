"""Decides whether `retrain.min_new_examples` ends a run before it trains."""

import numpy as np

from components.core.artifacts.card import extra
from components.core.artifacts.transformed import Transformed
from components.core.errors import count
from components.core.recipe import Recipe
from components.core.recipe.gate import DecisionSettings
from components.core.registry import seen, serving
from components.trainer import identity


def reason(recipe: Recipe, examples: str, serving_folder: str) -> str | None:
    """Returns why the run waits, or None. `examples` is Transform's artifact."""
    least = recipe.retrain.min_new_examples
    if not least or not (version := serving.baseline(serving_folder)):
        return None
    data = Transformed.load(examples)
    settings = identity.of_settings(recipe.training, data, recipe.code_folder)
    if version.card.settings != settings or version.card.data == data.source:
        return None
    decided = version.card.decisions.settings if version.card.decisions else DecisionSettings()
    if decided.model_dump() != recipe.decision.model_dump():
        return None
    now = seen.load_trained_on(examples)
    before = seen.load_trained_on(extra(version.folder), only_labelled=True)
    if (new := len(np.setdiff1d(now, before))) >= least:
        return None
    unit = "image" if data.kind == "images" else "record"
    return (
        f"Not training yet: {count(new, f'new training {unit}')} since version "
        f"{version.number}, and retrain.min_new_examples is {least:,}."
    )
