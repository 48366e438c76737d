"""The summary of a training, in the Trainer's ModelRun artifact."""

import base64
import io
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from components.core.storage.json_file import JsonFile

CHECKPOINTS = "checkpoints"  # In a workspace.
EXPORTED = "exported"  # In a training's checkpoints, once no run is left to resume from them.
# In the artifact of a small model's training: its teacher's card, heads, and what it has seen.
TEACHER = "teacher"
_SAMPLE_SIDE = 160


class Sample(BaseModel):
    """A training image as the model sees it, for the report."""

    SHOWN: ClassVar[int] = 16

    jpeg: str  # Base64.
    labels: dict[str, float]

    @classmethod
    def of(cls, pixels: NDArray[np.uint8], labels: dict[str, float]) -> "Sample":
        picture = Image.fromarray(pixels)
        picture.thumbnail((_SAMPLE_SIDE, _SAMPLE_SIDE))
        picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return cls(jpeg=base64.b64encode(buffer.getvalue()).decode(), labels=labels)


class LearningCurve(BaseModel):
    """How a head's cross-validated score grows with its training examples."""

    metric: str
    examples: list[int]  # Each is about twice the one before.
    scores: list[float]
    is_rising: bool  # Whether the last doubling helped, beyond chance.
    # The classes whose recall it raised beyond chance: with half of the examples, and with all.
    rising_classes: dict[str, tuple[float, float]] = {}


class NetworkCost(BaseModel):
    backbone: str
    images_a_second: float
    bytes: int  # Of its LiteRT file.


class Teaching(BaseModel):
    """How a small model was taught."""

    views: int
    unlabelled: int  # The images without a label that taught it.
    passed_over: int  # Those that couldn't.
    teacher: NetworkCost
    student: NetworkCost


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
    teaching: Teaching | None = None
