"""The whole recipe, and the part of it that each stage receives."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from components.errors import nearest
from components.evaluator.directions import GATE_METRICS
from components.recipe.augment import NO_AUGMENT, Augment
from components.recipe.data import Audit, Crop, Data, Image
from components.recipe.section import Section
from components.recipe.training import Checkpoints, Model, Resources, Tracking, Train


class Gate(Section):
    min: dict[str, float] = Field(default_factory=dict)
    """Floors, by metric."""
    max: dict[str, float] = Field(default_factory=dict)
    """Ceilings, by metric."""
    allow_untested: bool = False
    """Blesses a model although nothing is held out."""

    @field_validator("min", "max", mode="before")
    @classmethod
    def _known_metrics(cls, bounds: object) -> object:
        for name in bounds if isinstance(bounds, dict) else ():
            if name not in GATE_METRICS:
                raise ValueError(f"has no metric {name}. {nearest(str(name), GATE_METRICS)}")
        return {} if bounds is None else bounds


class Beam(Section):
    workers: PositiveInt | None = None
    """Workers of ExampleGen, Transform and the Evaluator. By default one for each core."""
    mode: Literal["auto", "multi_threading", "multi_processing", "in_memory"] = "auto"
    """`auto` uses threads, and processes for large jobs on more than four cores."""
    options: tuple[str, ...] = ()
    """Beam's own options, which override the above."""


class Kubeflow(Section):
    """No effect on a local run."""

    image: str | None = None
    """The stages' container image."""
    volume: str = "cropline-work"
    """The workspace's volume claim."""
    gpus: NonNegativeInt = 1
    """GPUs for each Trainer worker."""


class Cutting(Section):
    """What shapes Transform's output."""

    mode: Literal["auto", "boxes", "whole"] = "auto"
    short_side: PositiveInt | None = 256


class Training(Section):
    """What shapes the trained model."""

    image: Image = Image()
    augment: Augment = Augment()
    model: Model = Model()
    train: Train = Train()
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42

    @property
    def has_fixed_features(self) -> bool:
        """Whether the backbone gives each example the same features in every epoch."""
        return self.model.frozen and self.augment == NO_AUGMENT

    @property
    def epochs(self) -> int:
        return self.train.epochs or (60 if self.has_fixed_features else 20)


class Running(Section):
    """How the Trainer runs. None of it shapes the model, so none of it is in a cache key."""

    checkpoints: Checkpoints = Checkpoints()
    tracking: Tracking = Tracking()
    resources: Resources = Resources()
    code_folder: str = "."
    fresh: bool = False


class Recipe(Section):
    data: Data
    audit: Audit = Audit()
    crop: Crop = Crop()
    image: Image = Image()
    augment: Augment | None = None
    model: Model = Model()
    train: Train = Train()
    gate: Gate = Gate()
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42
    """Governs the initial weights, the order of examples and every augmentation."""
    checkpoints: Checkpoints = Checkpoints()
    tracking: Tracking = Tracking()
    resources: Resources = Resources()
    beam: Beam = Beam()
    kubeflow: Kubeflow = Kubeflow()
    code_folder: str = "."
    """Where your own modules and weights are found. By default the recipe's folder."""

    @property
    def cutting(self) -> Cutting:
        stored = self.crop.stored_size
        if stored == "auto":
            stored = math.ceil(max(self.image.size) * 8 / 7)
        return Cutting(mode=self.crop.mode, short_side=None if stored == "full" else stored)

    @property
    def training(self) -> Training:
        augment = self.augment or (NO_AUGMENT if self.model.frozen else Augment())
        return Training(
            image=self.image, augment=augment, model=self.model, train=self.train, seed=self.seed
        )

    def running(self, fresh: bool = False) -> Running:
        return Running(
            checkpoints=self.checkpoints,
            tracking=self.tracking,
            resources=self.resources,
            code_folder=self.code_folder,
            fresh=fresh,
        )
