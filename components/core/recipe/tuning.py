"""The settings of `cropline tune`. They don't affect a run."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from components.core.recipe.section import KeyedError, Section

# These say where the work runs, or which examples are held out, and so are the same in all trials.
_FIXED = ["data.path", "data.split", "data.source_splits", "data.merge_val", "data.group"]
_FIXED += ["data.split_version", "data.columns", "tune", "kubeflow", "metadata", "resources"]


class Range(Section):
    min: int | float
    max: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max or (self.log and self.min <= 0):
            raise ValueError("needs min up to max, and with log a min above 0.")
        return self


class Tune(Section):
    minutes: PositiveFloat = 10.0
    """The time that `cropline tune` may take."""
    trials: PositiveInt | None = None
    """The most trials. By default as many as fit in the time."""
    space: dict[str, list[Any] | Range] = Field(default_factory=dict)
    """Recipe keys to search, each with a list of values or `{min, max, log}`.

    Up to 32 combinations are tried in order, and more by Optuna's TPE sampler.
    """
    max_latency_ms: PositiveFloat | None = None
    """Leaves out models that take longer than this for one example, on the tuning machine."""
    max_megabytes: PositiveFloat | None = None
    """Leaves out models whose weights are larger than this."""

    @field_validator("space", mode="before")
    @classmethod
    def _searchable(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return {} if space is None else space
        for key, values in (flat := dict(_dotted(space))).items():
            if any(f"{key}.".startswith(f"{f}.") or f.startswith(f"{key}.") for f in _FIXED):
                raise KeyedError(key, "can't be searched: it must be the same in every trial.")
            if not values or not isinstance(values, list | dict):
                raise KeyedError(key, "needs a list of values, or {min, max}.")
        return flat


def _dotted(space: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Joins nested keys, which is what `--set tune.space.model.dropout=[0,0.2]` gives."""
    for key, values in space.items():
        if values and isinstance(values, dict) and not values.keys() & Range.model_fields.keys():
            yield from ((f"{key}.{below}", own) for below, own in _dotted(values))
        else:
            yield key, values
