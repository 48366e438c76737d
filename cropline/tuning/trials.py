"""A trial's result, and the workspace's store of them."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from components.core.storage import files, parquet

FOLDER = "tuning"  # In a workspace.
Settings = dict[str, Any]  # Recipe keys with dots, and their values.


class Cost(BaseModel):
    latency_ms: float  # For one example, in float32.
    megabytes: float
    seconds_per_example: float  # In a batch.


class Trial(BaseModel):
    settings: Settings  # What it changes in the user's recipe.
    subset: int | None = None  # How many training examples it took, unless all.
    state: Literal["done", "failed", "over the limit", "no time", "unfinished"] = "unfinished"
    reason: str = ""  # Why it isn't done.
    metrics: dict[str, float] = {}  # Each output's main metric comes first.
    examples: int = 0  # That it was scored on.
    seconds: float = 0.0
    cost: Cost | None = None
    network: str = ""  # A digest of all that the cost depends on.
    seconds_per_embedding: float | None = None


@dataclass(frozen=True)
class ScoredTrial:
    """A finished trial. `scores` has `group`, `label`, `score` and `credit`, by example.

    A higher score is better, and `credit` is the score with partial credit for probabilities.
    `label` is the class where classes count equally, and else empty.
    """

    trial: Trial
    scores: pd.DataFrame


@dataclass(frozen=True)
class TrialStore:
    """The trials on one set of training and validation examples, each under a digest."""

    folder: str

    def save(self, key: str, trial: Trial, scores: pd.DataFrame | None = None) -> None:
        if scores is not None:
            parquet.write(self._path(key, "parquet"), pa.Table.from_pandas(scores))
        files.write(self._path(key, "json"), trial.model_dump_json().encode())

    def load(self, key: str) -> tuple[Trial | None, pd.DataFrame | None]:
        """Returns a trial and, if it is done, its scores. A damaged one counts as never tried."""
        try:
            trial = Trial.model_validate_json(files.read(self._path(key, "json")))
            if trial.state != "done":
                return trial, None
            return trial, parquet.read(self._path(key, "parquet")).to_pandas()
        except (OSError, ValidationError, pa.ArrowInvalid):
            return None, None

    def _path(self, key: str, kind: str) -> str:
        return files.join(self.folder, f"{key}.{kind}")
