"""What the Trainer's ModelRun artifact says of a training."""

from pydantic import BaseModel

from components.stored import Stored

CHECKPOINTS = "checkpoints"  # In a workspace.
EXPORTED = "exported"  # In a training's checkpoints, once no run is left to resume from them.


class Sample(BaseModel):
    jpeg: str  # Base64.
    labels: dict[str, float]


class TrainingSummary(Stored):
    FILE = "training.json"

    history: list[dict[str, float]]
    monitor: str
    best_epoch: int
    stopped_early: bool
    checkpoints: str = ""  # The name of their folder.
    warm_start: int | None = None  # The version that it started from.
    samples: list[Sample]
