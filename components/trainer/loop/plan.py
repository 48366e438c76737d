"""What the loop is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import keras

from components.core.recipe.schema import Running
from components.core.recipe.training import Train
from components.trainer.loop.objective import Output


class Start(Protocol):
    def solve(self) -> None:
        """Sets weights that are a candidate for the best, like those of an epoch."""

    def soften(self) -> None:
        """Turns them into the weights from which the training starts."""


@dataclass(frozen=True)
class TrainingPlan:
    """What to train, for how long, and where its checkpoints go."""

    model: keras.Model  # Built in the scope of the devices' strategy.
    outputs: Mapping[str, Output]
    train: Train
    epochs: int
    checkpoints: str
    running: Running = field(default_factory=Running)
    monitor: str = "loss"  # Unless the recipe names one.
    backbone: keras.Layer | None = None  # Stays frozen for the first `head_epochs`.
    head_epochs: int = 0
    head_learning_rate: float | None = None  # For those epochs. By default that of `train`.
    rate_factors: Mapping[int, float] = field(default_factory=dict)  # By each weight's `id`.
    start: Start | None = None
    solves_again: bool = False  # Whether `start` also solves the head after the last epoch.
    safeguard: str = ""  # A metric in which no epoch that is worse than the start is chosen.
    whole_model: keras.Model | None = None  # What callbacks see, where that isn't `model`.
    is_brief: bool = False  # An epoch takes a moment, so only every tenth is printed.
    description: dict[str, Any] = field(default_factory=dict)
    unit: str = "images"

    @property
    def widths(self) -> dict[str, int]:
        return {
            name: output.width
            or (self.model.output[name] if name else self.model.outputs[0]).shape[-1]
            for name, output in self.outputs.items()
        }
