"""`retrain.min_new_examples`: whether a run ends after Transform."""

import numpy as np

from components import seen
from components.errors import count
from components.pusher import serving
from components.recipe import Recipe
from components.trainer import identity
from components.trainer.export.card import extra
from components.transform.transformed import Transformed
from pipelines.result import RunResult


def reason(recipe: Recipe, result: RunResult) -> str | None:
    least = recipe.retrain.min_new_examples
    if not least or not (version := serving.baseline(result.workspace.serving)):
        return None
    examples = result.stages["transform"].outputs["transformed_examples"]
    data = Transformed.load(examples)
    settings = identity.of_settings(recipe.training, data, recipe.code_folder)
    if version.card.settings != settings or version.card.data == data.source:
        return None
    now, before = map(seen.load_trained_on, (examples, extra(version.folder)))
    if (new := len(np.setdiff1d(now, before))) >= least:
        return None
    unit = "image" if data.kind == "images" else "record"
    return (
        f"Not training yet: {count(new, f'new training {unit}')} since version "
        f"{version.number}, and retrain.min_new_examples is {least:,}."
    )
