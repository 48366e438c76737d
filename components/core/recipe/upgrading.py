"""Reads the recipes that earlier releases wrote: in files, in ML Metadata and in schedules.

Those releases had two editions of defaults, which the key `defaults` chose between.

An upgrade may run a stage again, but two names must outlast it: a model's id, by which a rollback
knows it, and a folder under `embeddings/`.
"""

from typing import Any

import yaml
from pydantic import ValidationError

from components.core.errors import InputError, some
from components.core.progress import log
from components.core.recipe.schema import Recipe
from components.core.recipe.training import RESNET

Values = dict[str, Any]

# The first line of a run's recipe in ML Metadata. Earlier releases wrote none.
HEADING = "# Every other key has its default.\n"

_REMOVED = {"model": "as_trained", "train": "decay_all_matrices"}
_EDITION_1: dict[str, Values] = {
    "data": {"group_near_copies": False, "voc_origin": 0, "difficult": "keep"},
    "model": {"backbone": RESNET, "embeddings": "none"},
    "decision": {"calibrate": False, "unknown": None},
}
_EDITION_1_FINE_TUNING: dict[str, Values] = {
    "model": {"solved_start": False, "frozen_share": 0.0},
    "train": {
        "epochs": 20,
        "transformer_learning_rate": 0.001,
        "layer_decay": 1.0,
        "warmup_epochs": 0.0,
        "weight_decay": None,
        "precision": "float32",
    },
}
# A solved head ignored these. Any other key of the Keras loop selected the loop.
_IGNORED_BY_THE_SOLVER = {
    "train.transformer_learning_rate",
    "train.layer_decay",
    "train.precision",
    "train.shuffle_buffer",
    "train.steps_per_execution",
    "train.xla",
}


def from_file(values: Values) -> Values:
    """Returns a user's recipe in today's keys. It refuses one that asks for edition 1."""
    if "defaults" not in values:
        return values
    if values["defaults"] == 1:
        keys = yaml.safe_dump(_edition_1_keys(values), default_flow_style=None, width=1000)
        raise InputError(
            "`defaults: 1` is gone, since there is now one set of defaults. Remove it to train "
            "with those. For the same model as before, also add these keys:",
            *(f"    {line}" for line in keys.splitlines()),
        )
    if values["defaults"] not in (2, None):
        raise InputError("defaults is not a recipe key. Remove it.")
    return _in_todays_keys(values)


def from_schedule(values: Values) -> Values:
    """Returns the recipe of an earlier release's schedule, where nobody could mend an error."""
    if values.get("defaults") == 1:
        values = _merged(values, _edition_1_keys(values))
    return _in_todays_keys(values)


def from_metadata(text: str) -> Values:
    """Returns the keys with which a past run differs from today's defaults."""
    values: Values = yaml.safe_load(text)
    if text.startswith(HEADING):
        return values
    if values.get("defaults") != 2:  # The first release had no such key.
        values = _merged(values, _edition_1_keys(values))
    return _in_todays_keys(values, warns=False)


def _in_todays_keys(values: Values, warns: bool = True) -> Values:
    values = _without_removed_keys(values)
    recipe = _parsed(values)
    if not recipe or not recipe.training.uses_embeddings or recipe.model.backbone == "mlp":
        return values
    keys = [key for key in recipe.training.loop_only_keys if key not in _IGNORED_BY_THE_SOLVER]
    if keys and warns:
        log.warning(
            "This recipe is from an earlier release, where %s chose the Keras loop for the head of "
            "an image model. So it is read with `model.embeddings: none`. Write that key into it, "
            "and remove `defaults`.",
            some(keys),
        )
    return _merged(values, {"model": {"embeddings": "none"}}) if keys else values


def _without_removed_keys(values: Values) -> Values:
    values = {key: value for key, value in values.items() if key != "defaults"}
    for section, removed in _REMOVED.items():
        if removed in (given := _section(values, section)):
            values[section] = {key: value for key, value in given.items() if key != removed}
    if _section(values, "train").get("transformer_learning_rate", 1) is None:
        # Null meant that a transformer learns at the ordinary rate.
        values = _merged(values, {"train": {"transformer_learning_rate": 0.001}})
    return values


def _edition_1_keys(values: Values) -> dict[str, Values]:
    """Returns edition 1's value for each key that the recipe leaves out."""
    recipe = _parsed(_without_removed_keys(values))
    wanted = _EDITION_1
    if recipe and recipe.model.is_fine_tuned:
        wanted = _merged(wanted, _EDITION_1_FINE_TUNING)
    missing = {
        section: {key: value for key, value in keys.items() if key not in _section(values, section)}
        for section, keys in wanted.items()
    }
    return {section: keys for section, keys in missing.items() if keys}


def _section(values: Values, name: str) -> Values:
    section = values.get(name)
    return section if isinstance(section, dict) else {}


def _merged(values: Values, changes: dict[str, Values]) -> Values:
    return values | {name: _section(values, name) | keys for name, keys in changes.items()}


def _parsed(values: Values) -> Recipe | None:
    """Returns None for a recipe with a mistake, which is reported when the recipe is checked."""
    try:
        return Recipe.model_validate(values | {"data": {"path": "."} | _section(values, "data")})
    except ValidationError:
        return None
