"""The summary of a training, in the Trainer's ModelRun artifact."""

from pydantic import BaseModel

from components.core.storage.json_file import JsonFile

CHECKPOINTS = "checkpoints"  # In a workspace.
EXPORTED = "exported"  # In a training's checkpoints, once no run is left to resume from them.


class Sample(BaseModel):
    jpeg: str  # Base64.
    labels: dict[str, float]


class TrainingSummary(JsonFile):
    FILE = "training.json"

    history: list[dict[str, float]] = []  # Empty for a head that was solved.
    monitor: str = ""
    best_epoch: int = 0
    stopped_early: bool = False
    regularization: dict[str, float] = {}  # Of a head on embeddings, by output.
    checkpoints: str = ""  # The name of their folder.
    warm_start: int | None = None  # The version that it started from.
    samples: list[Sample] = []
