"""The summary of a training, in the Trainer's ModelRun artifact."""

from pydantic import BaseModel

from components.core.storage.json_file import JsonFile

CHECKPOINTS = "checkpoints"  # In a workspace.
EXPORTED = "exported"  # In a training's checkpoints, once no run is left to resume from them.


class Sample(BaseModel):
    jpeg: str  # Base64.
    labels: dict[str, float]


class LearningCurve(BaseModel):
    """How a head's cross-validated score grows with its training examples."""

    metric: str
    examples: list[int]  # Each is about twice the one before.
    scores: list[float]
    is_rising: bool  # Whether the last doubling helped, beyond chance.
    # The classes whose recall it raised beyond chance: with half of the examples, and with all.
    rising_classes: dict[str, tuple[float, float]] = {}


class TrainingSummary(JsonFile):
    FILE = "training.json"

    history: list[dict[str, float]] = []  # Empty for a head that was solved.
    monitor: str = ""
    best_epoch: int = 0
    start: dict[str, float] = {}  # On val, of the frozen model that fine-tuning began from.
    stopped_early: bool = False
    regularization: dict[str, float] = {}  # Of a solved head, by output.
    learning_curves: dict[str, LearningCurve] = {}  # By output.
    checkpoints: str = ""  # The name of their folder.
    warm_start: int | None = None  # The version that it started from.
    samples: list[Sample] = []
