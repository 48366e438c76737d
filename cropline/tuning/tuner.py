"""Chooses the search that fits the data and the recipe, and sums up its trials."""

import time
from datetime import datetime
from typing import Any

from components.core.artifacts.findings import REPORTS
from components.core.errors import CroplineError, InputError
from components.core.recipe import Recipe, loading
from components.core.storage import files
from cropline.tuning import plot, pretrained, ranking, spaces
from cropline.tuning.search import Search
from cropline.tuning.trials import ScoredTrial, Trial
from cropline.tuning.worker import OutOfTimeError, Worker
from pipelines.workspace import Workspace

_SECONDS_TO_CONCLUDE = 5


def tune(
    values: dict[str, Any], workspace: Workspace, started: float, fresh: bool = False
) -> dict[str, Any]:
    """Returns what `tune --json` prints, but for the recipe. The caller holds the workspace.

    `values` are the recipe's keys, with absolute paths. `started` is from `time.monotonic`.
    """
    recipe = loading.checked(Recipe, values)
    if recipe.model.small:
        raise InputError(
            "`tune` can't search with model.small. Tune the teacher without it, and then add it."
        )
    spaces.check_keys(values, recipe.tune.space)
    deadline = started + 60 * recipe.tune.minutes - _SECONDS_TO_CONCLUDE
    with Worker(workspace, recipe, deadline) as worker:
        try:
            search = Search(values, workspace, worker, fresh)
        except OutOfTimeError:
            raise CroplineError(
                "The time ran out while the data was being prepared. Give more --minutes."
            ) from None
        if search.data.kind == "images" and recipe.training.uses_embeddings:
            recipe.training.check_solvable()
        if not recipe.tune.space and search.data.kind == "images" and pretrained.applies_to(recipe):
            pretrained.search(search)
        else:
            spaces.search(search, recipe.tune.space or spaces.built_in(recipe, search.data.kind))
    result = _summary(search)
    path = workspace.path(REPORTS, f"tune-{datetime.now():%Y%m%d-%H%M%S}.png")
    files.write(path, plot.png(result["trials"]))
    return result | {"plot": path, "seconds": round(time.monotonic() - started, 1)}


def _summary(search: Search) -> dict[str, Any]:
    levels = dict.fromkeys([None, *(own.trial.subset for own in search.scored.values())])
    winners = (ranking.winner(search.finished(level)) for level in levels)
    if not (winner := next(filter(None, winners), None)):
        reasons = dict.fromkeys(trial.reason for trial in search.trials.values())
        raise CroplineError("No trial finished, so there is no recipe.", *reasons)
    verdicts: dict[int, bool] = {}
    for rivals in map(search.finished, levels):
        good = {id(own) for own in ranking.unbeaten(rivals)}
        judged = (own for own in rivals if not ranking.is_unproven(own, rivals))
        verdicts |= {id(own.trial): id(own) in good for own in judged}
    return {
        "settings": winner.trial.settings,
        "has_test_split": "test" in search.data.examples,
        "trials": [_row(own, winner, verdicts.get(id(own))) for own in search.trials.values()],
    }


def _row(trial: Trial, winner: ScoredTrial, within_chance: bool | None) -> dict[str, Any]:
    costs = {key: getattr(trial.cost, key, None) for key in ("latency_ms", "megabytes")}
    return {
        **trial.model_dump(exclude={"cost", "network", "seconds_per_embedding"}),
        **costs,
        "within_chance": within_chance,
        "chosen": trial is winner.trial,
    }
