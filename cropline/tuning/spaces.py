"""The search through a space of recipe keys: all of a small one, and else by Optuna's TPE.

With no space given, it searches the learning rate, batch size, weight decay and dropout, and the
layers of the default model of records.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from components.core.errors import InputError
from components.core.recipe import Recipe, loading
from components.core.recipe.tuning import Range
from cropline.tuning import ranking
from cropline.tuning.search import Search
from cropline.tuning.trials import Settings

Space = Mapping[str, list[Any] | Range]

# For a model that is trained from scratch.
_TRAINING: Space = {
    "train.learning_rate": Range(min=1e-4, max=1e-2, log=True),
    "train.batch_size": [16, 32, 64, 128],
    "train.weight_decay": [None, 0.01, 0.1],
    "model.dropout": [0.0, 0.1, 0.3],
}
_MLP: Space = {"model.args.layers": [[64], [128, 128], [256, 256, 256]]}
_LARGEST_GRID = 32
_MOST_IDLE_DRAWS = 20  # In a row, of settings that were tried already or that don't fit.


def built_in(recipe: Recipe, kind: str) -> Space:
    return {**_TRAINING, **(_MLP if kind == "records" and not recipe.model.is_users else {})}


def check_keys(values: dict[str, Any], space: Space) -> None:
    """Refuses a misspelt key. A bad value only fails its own trial."""
    for key, choices in space.items():
        value = choices.min if isinstance(choices, Range) else choices[0]
        try:
            loading.checked(Recipe, loading.with_settings(values, [(key, value)]))
        except InputError as error:
            if "is not a recipe key" in str(error):
                raise InputError(f"tune.space: {error}") from None


def search(search: Search, space: Space) -> None:
    first = search.attempt({}, share=None)
    lists = [choices for choices in space.values() if isinstance(choices, list)]
    if len(lists) == len(space) and math.prod(map(len, lists)) <= _LARGEST_GRID:
        for values in itertools.product(*lists):
            search.attempt(dict(zip(space, values, strict=True)))
        return
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # A stopped search draws the same settings again, and finds their trials in the workspace.
    sampler = optuna.samplers.TPESampler(seed=search.recipe.seed, n_startup_trials=6)
    study, idle = optuna.create_study(direction="maximize", sampler=sampler), 0
    while not search.is_over and idle < _MOST_IDLE_DRAWS:
        drawn, before = study.ask(), len(search.scored)
        scored = search.attempt(_settings(drawn, space))
        first = first or scored
        if scored and first:
            study.tell(drawn, ranking.difference(scored, first).lead)
        else:
            study.tell(drawn, state=optuna.trial.TrialState.PRUNED)
        idle = 0 if len(search.scored) > before else idle + 1


def _settings(drawn: Any, space: Space) -> Settings:
    settings = {}
    for key, choices in space.items():
        if isinstance(choices, list):  # By place, since Optuna takes no list or mapping as a value.
            settings[key] = choices[drawn.suggest_categorical(key, range(len(choices)))]
        elif isinstance(choices.min, int) and isinstance(choices.max, int) and choices.max > 1:
            settings[key] = drawn.suggest_int(key, choices.min, choices.max, log=choices.log)
        else:
            value = drawn.suggest_float(key, choices.min, choices.max, log=choices.log)
            settings[key] = min(max(float(f"{value:.2g}"), choices.min), choices.max)
    return settings
