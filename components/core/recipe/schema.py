"""The whole recipe, and the part of it that each stage receives."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from components.core.errors import InputError, nearest, some
from components.core.recipe.announcing import Notify
from components.core.recipe.augment import NO_AUGMENT, Augment
from components.core.recipe.cluster import Kubeflow, Metadata
from components.core.recipe.data import Audit, Data, Target
from components.core.recipe.gate import DecisionSettings, Gate
from components.core.recipe.image import Crop, Image
from components.core.recipe.outputs import Output, Outputs, Tasks, metric_names, or_plain
from components.core.recipe.section import KeyedError, Section
from components.core.recipe.training import (
    FINE_TUNING,
    SMALL,
    Checkpoints,
    Model,
    Resources,
    Tracking,
    Train,
    is_users_code,
)
from components.core.recipe.tuning import Tune

_SOLVER_KEYS = ("class_weights", "label_smoothing")  # Those of `train` that a solved head honours.


class Retrain(Section):
    """Neither is a reason to train: they apply once the data or the settings have changed."""

    warm_start: bool = False
    """Starts from the weights of the model in service, keeping each class's by its name.

    It does nothing for a solved head.
    """
    min_new_examples: NonNegativeInt = 0
    """New training images or records to wait for, while the settings stay the same."""


class Beam(Section):
    workers: PositiveInt | None = None
    """Workers of each stage that runs on Beam. By default one for each core."""
    mode: Literal["auto", "multi_threading", "multi_processing", "in_memory"] = "auto"
    """`auto` uses threads, and processes for large jobs on more than four cores."""
    options: tuple[str, ...] = ()
    """Beam's own options, which override the above."""


class TransformSettings(Section):
    """The settings that affect Transform's output."""

    mode: Literal["auto", "boxes", "whole"] = "auto"
    short_side: PositiveInt | None = 256
    longest_aspect: PositiveInt = 1  # That the model's input may take, to fit long images.
    fits_short_side: bool = False  # Whether `short_side` then shrinks with the input's.

    def short_side_at(self, aspect: float) -> int | None:
        """Returns the cap on a stored example's short side, given the input's shape."""
        if self.short_side is None or not self.fits_short_side:
            return self.short_side
        return math.ceil(self.short_side / math.sqrt(max(aspect, 1 / aspect)))


class EmbedderSettings(Section):
    """The settings that affect an embedding. Labels, splits and the head's settings don't."""

    image: Image = Image()
    model: Model = Model()
    seed: int = 0  # For a backbone with random weights.

    @property
    def training(self) -> "Training":
        return Training(**dict(self), augment=NO_AUGMENT)


class Training(Section):
    """The settings that affect the trained model."""

    image: Image = Image()
    augment: Augment = Augment()
    inputs: tuple[str, ...] = ()
    outputs: Outputs = Field(default_factory=dict)
    model: Model = Model()
    train: Train = Train()
    decision: DecisionSettings = DecisionSettings()
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42

    @property
    def all_outputs(self) -> Mapping[str, Output]:
        return or_plain(self.outputs, self.train)

    @property
    def code(self) -> list[str]:
        """Every name that may stand for the user's own code."""
        train = self.train
        named = [train.optimizer, *train.callbacks]
        for output in self.all_outputs.values():
            named += [output.loss_function, *output.metrics]
        return [self.model.backbone, *(entry.name for entry in named)]

    @property
    def has_fixed_features(self) -> bool:
        """Whether the backbone gives each example the same features in every epoch."""
        return self.model.frozen and self.augment == NO_AUGMENT

    @property
    def uses_embeddings(self) -> bool:
        """Whether, for images, the Embedder runs and the head is trained on what it stores."""
        return self.has_fixed_features and self.model.embeddings != "none"

    @property
    def depths(self) -> int:
        """How many depths of the backbone the head reads.

        Only a solved head can weigh so many features, and only trained blocks give useful ones.
        """
        model = self.model
        is_solved = self.uses_embeddings or (model.is_fine_tuned and model.solved_start)
        return model.depths or (4 if model.is_pretrained and is_solved else 1)

    @property
    def unscaled(self) -> "Training":
        """The settings that build the network for a solved head, which gives the labels' units."""
        outputs = {n: o.model_copy(update={"scale": False}) for n, o in self.outputs.items()}
        return self.model_copy(update={"outputs": outputs})

    @property
    def student(self) -> "Training":
        """The settings that build the network which `model.small` teaches."""
        return self.unscaled.model_copy(update={"model": Model(backbone=SMALL)})

    @property
    def loop_only_keys(self) -> list[str]:
        """The keys that differ from their defaults, and that only the Keras loop understands."""
        changed = (key for key, default in Train() if getattr(self.train, key) != default)
        keys = [f"train.{key}" for key in changed if key not in _SOLVER_KEYS]
        for name, output in self.outputs.items():
            if output.loss_function != Output(task=output.kind).loss_function:
                keys.append(f"outputs.{name}.loss")
            if output.metrics:
                keys.append(f"outputs.{name}.metrics")
        return [*keys, "model.dropout"] if self.model.dropout else keys

    def check_solvable(self) -> None:
        """Refuses the keys that a head on embeddings would have to ignore."""
        if keys := self.loop_only_keys:
            raise InputError(
                f"Only the Keras loop understands {some(keys, 8)}, and the head of a frozen "
                "backbone is solved without it.",
                "Remove what it doesn't need, or set model.embeddings=none to train the head in "
                "the loop, or model.freeze=false to fine-tune the backbone too.",
            )

    def epochs(self, kind: str = "images") -> int:
        is_cheap = kind == "records" or self.has_fixed_features
        return self.train.epochs or (60 if is_cheap else 20)


class Running(Section):
    """How the Trainer runs. None of it affects the model, so none of it is in a cache key."""

    checkpoints: Checkpoints = Checkpoints()
    tracking: Tracking = Tracking()
    resources: Resources = Resources()
    code_folder: str = "."
    fresh: bool = False
    warm_start: bool = False


class Recipe(Section):
    data: Data
    audit: Audit = Audit()
    crop: Crop = Crop()
    image: Image = Image()
    augment: Augment | None = None
    inputs: tuple[str, ...] = ()
    """For feature records: what the model takes. By default every feature but the labels."""
    outputs: Outputs = Field(default_factory=dict)
    model: Model = Model()
    train: Train = Train()
    decision: DecisionSettings = DecisionSettings()
    gate: Gate = Gate()
    retrain: Retrain = Retrain()
    tune: Tune = Tune()
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42
    """Governs the initial weights, the order of examples and every augmentation."""
    checkpoints: Checkpoints = Checkpoints()
    tracking: Tracking = Tracking()
    notify: Notify = Notify()
    resources: Resources = Resources()
    beam: Beam = Beam()
    metadata: Metadata = Metadata()
    kubeflow: Kubeflow = Kubeflow()
    code_folder: str = "."
    """Where your own modules and weights are found. By default the recipe's folder."""

    @model_validator(mode="after")
    def _fits_its_outputs(self) -> Self:
        known = metric_names(self.outputs)
        for key in ("min", "max", "max_drop", "min_slice"):
            for name in getattr(self.gate, key):
                if name not in known:
                    raise KeyedError(f"gate.{key}", f"has no metric {name}. {nearest(name, known)}")
        if self.gate.min_slice and not self.data.slices:
            raise KeyedError("gate.min_slice", "needs data.slices, which says what a slice is.")
        for key in ("loss", "metrics") if self.outputs else ():
            if getattr(self.train, key) != getattr(Train(), key):
                raise KeyedError(f"train.{key}", f"has no effect: give each output its own {key}.")
        targets = {
            Target(label=output.label or name, task=output.kind, separator=output.separator): None
            for name, output in self.outputs.items()
        }
        filled = {
            "targets": tuple(targets),
            "inputs": self.inputs,
            "crop_mode": self.crop.mode,
            "keeps_unlabelled": self.model.small,
        }
        # The one way to finish a frozen model.
        object.__setattr__(self, "data", self.data.model_copy(update=filled))
        return self

    @model_validator(mode="after")
    def _can_teach(self) -> Self:
        model = self.model
        obstacles = {
            "model.freeze: false": model.freeze is False,
            "model.train_blocks": model.train_blocks,
            "model.head_epochs": model.head_epochs,
            "model.embeddings: none": model.embeddings == "none",
            "augment": self.augment not in (None, NO_AUGMENT),
        }
        if model.small and not self.training.uses_embeddings:
            keys = [key for key, is_given in obstacles.items() if is_given]
            mend = f"Remove {some(keys, 5)}" if keys else "Set model.freeze: true"
            reason = "needs a teacher whose head is solved on a frozen backbone's embeddings"
            raise KeyedError("model.small", f"{reason}. {mend}.")
        if model.small and self.decision.good:
            raise KeyedError("model.small", "can't pass or fail parts. Remove it or decision.good.")
        return self

    @property
    def names_own_code(self) -> bool:
        return any(map(is_users_code, (*self.training.code, *self.data.reading.hooks)))

    @property
    def tasks(self) -> Tasks:
        default_model = bool(self.outputs) and not self.model.is_users
        return Tasks(inputs=self.inputs, outputs=self.outputs, default_model=default_model)

    @property
    def cutting(self) -> TransformSettings:
        image, stored = self.image, self.crop.stored_size
        if is_auto := stored == "auto":
            stored = math.ceil(max(image.size) * 8 / 7)
        return TransformSettings(
            mode=self.crop.mode,
            short_side=None if stored == "full" else stored,
            longest_aspect=image.longest_aspect,
            fits_short_side=is_auto and image.longest_aspect > 1,
        )

    @property
    def training(self) -> Training:
        """The Trainer's settings, with the defaults that depend on the model."""
        settings = {name: getattr(self, name) for name in Training.model_fields}
        settings["augment"] = self.augment or (NO_AUGMENT if self.model.frozen else Augment())
        if self.model.is_fine_tuned:
            unset = FINE_TUNING.keys() - self.train.model_fields_set
            settings["train"] = self.train.model_copy(update={k: FINE_TUNING[k] for k in unset})
        return Training(**settings)

    @property
    def embedding(self) -> EmbedderSettings:
        of_the_head = "dropout", "regularization", "train_blocks", "frozen_share", "solved_start"
        plain = {key: getattr(Model(), key) for key in of_the_head}
        model = self.model.model_copy(update={"freeze": True, "small": False, **plain})
        seed = self.seed if model.weights == "random" or not model.is_ready_made else 0
        return EmbedderSettings(image=self.image, model=model, seed=seed)

    def running(self, fresh: bool = False) -> Running:
        return Running(
            checkpoints=self.checkpoints,
            tracking=self.tracking,
            resources=self.resources,
            code_folder=self.code_folder,
            fresh=fresh,
            warm_start=self.retrain.warm_start,
        )
