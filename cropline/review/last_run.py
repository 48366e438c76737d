"""Gives a review the settings of the workspace's last training.

After `run photos --set KEY=VALUE`, a plain `review photos` must read the data in the same way, and
"Train again" must not publish a model of other settings.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from components.core.recipe import Recipe, loading, upgrading
from components.core.recipe.section import Section
from components.core.storage import files
from pipelines.history import History
from pipelines.workspace import Workspace

Values = dict[str, Any]


def settings(recipe: Recipe, target: str, given: Sequence[str], workspace: Workspace) -> list[str]:
    """Returns the `--set` values that the last training had and the review's command lacks.

    `recipe` is `target` with the `given` overrides, which go after these and so win. There are
    none if that training read other data, or if the recipe's file has been edited since.
    """
    run = History(workspace).newest("trainer")
    recorded = (run and run.given("validator", "recipe")) or ""
    # An earlier release's record would bring that release's defaults back.
    if run is None or not recorded.startswith(upgrading.HEADING):
        return []
    file = files.info(target) if target.lower().endswith((".yaml", ".yml")) else None
    if file and file.modified_ns / 1e9 > run.started.timestamp():
        return []
    last = loading.checked(Recipe, upgrading.from_metadata(recorded))
    return differences(last, recipe, given) if last.data.path == recipe.data.path else []


def differences(last: Recipe, recipe: Recipe, given: Sequence[str]) -> list[str]:
    """Returns the `--set` values that turn `recipe` into `last`, but for the `given` ones."""
    keys = set(map(loading.key_of, given))
    changes = _changes(last, recipe, {tuple(key.split(".")[:2]) for key in keys})
    return [f"{key}={_as_one_line(value)}" for key, value in changes if key not in keys]


def _changes(last: Recipe, now: Recipe, given: set[tuple[str, ...]]) -> Iterator[tuple[str, Any]]:
    """Yields the keys and values that turn `now` into `last`."""
    wanted, present = _own_values(last), _own_values(now)
    for name in wanted | present:
        if wanted.get(name) == present.get(name):
            continue
        # A key of `augment` would be added to a preset, so that section is given whole.
        if name == "augment" or not isinstance(getattr(last, name), Section):
            yield name, wanted.get(name, last.model_dump(mode="json")[name])
            continue
        keys, others = wanted.get(name, {}), present.get(name, {})
        if any(key not in keys and (name, key) not in given for key in others):
            yield name, keys  # Only the whole section can put a key back to its default.
        else:
            yield from ((f"{name}.{k}", v) for k, v in keys.items() if (k, v) not in others.items())


def _own_values(recipe: Recipe) -> Values:
    """Returns the keys that differ from their defaults, but for the one that "Train again" sets."""
    values: Values = yaml.safe_load(loading.as_yaml(recipe))
    values.get("retrain", {}).pop("min_new_examples", None)
    return values


def _as_one_line(value: Any) -> str:
    # Inside a list, since YAML would end a lone value with a line of dots.
    options: Values = {"width": math.inf, "allow_unicode": True, "sort_keys": False}
    return str(yaml.safe_dump([value], default_flow_style=True, **options)).strip()[1:-1]
