"""What the Trainer's jobs share that needs no TensorFlow, which solving a head does without."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.decisions import Passing
from components.core.artifacts.embeddings import FeatureGroup, Vectors, own_width
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.progress import log
from components.core.recipe.schema import Running, Training
from components.core.registry import seen
from components.core.registry.good_classes import good_classes
from components.core.storage import files
from components.trainer import class_weights, copies, identity
from components.trainer.decisions import fitting, images
from components.trainer.decisions.evidence import Evidence
from components.trainer.head_solving import HeadSolver

_FAR_LARGER = 4  # Times the input's side.


@dataclass
class BaseJob(ABC):
    """A training of any kind. `jobs.open_job` chooses the subclass."""

    examples: str  # Transform's artifact.
    settings: Training
    running: Running
    workspace: str

    @abstractmethod
    def run(self, model: str, model_run: str) -> ModelCard:
        """Trains, and fills the folders of the Trainer's two artifacts."""

    @property
    def ancestors(self) -> list[str]:
        """The folders of the models whose weights it starts from."""
        return []

    @cached_property
    def data(self) -> Transformed:
        return Transformed.load(self.examples)

    @cached_property
    def heads(self) -> list[Head]:
        heads = self.data.heads(self.settings)
        fitting.targets_of(self.settings.decision, heads)  # A wrong name is told before training.
        return heads

    @cached_property
    def good(self) -> Passing | None:
        return good_classes(self.settings, self.data, self.workspace)

    @cached_property
    def class_weights(self) -> dict[str, list[float] | None]:
        return class_weights.by_output(self.settings.train, self.heads, self.data)

    @cached_property
    def _settings_digest(self) -> str:
        return identity.of_settings(self.settings, self.data, self.running.code_folder)

    def card(self) -> ModelCard:
        """Returns all of the model's card that is known without building the model."""
        return ModelCard(
            kind=self.data.kind,
            heads=self.heads,
            data=self.data.source,
            examples=self.data.examples,
            settings=self._settings_digest,
        )

    def with_decisions(
        self, card: ModelCard, gather: Callable[[], Evidence]
    ) -> tuple[ModelCard, Evidence]:
        if not (self.good or any(dict(self.settings.decision).values())):
            return card, Evidence()
        decisions = fitting.fit(self.settings.decision, self.heads, evidence := gather(), self.good)
        return card.model_copy(update={"decisions": decisions}), evidence

    def record_origin(self, saved_model: str, evidence: Evidence) -> None:
        """Lists in the exported model the files that it saw, and what it was trained on."""
        if evidence.gallery:
            evidence.gallery.save(saved_model)
        ancestors = map(extra, self.ancestors)
        seen.save_trained_on(extra(saved_model), seen.load_trained_on(self.examples, *ancestors))
        if files.info(listed := files.join(self.examples, seen.FILES)):
            files.link(listed, files.join(extra(saved_model), seen.FILES))


@dataclass
class BaseImageJob(BaseJob):
    # The digests of each pair that is known.
    cropped_copies: Sequence[tuple[str, str]] = field(default=(), init=False)

    def __post_init__(self) -> None:
        self.settings = self.data.fitted(self.settings)

    @property
    def has_one_class(self) -> bool:
        return not self.settings.outputs and len(self.data.class_counts["train"]) == 1

    def one_class_error(self, need: str) -> InputError:
        [name] = self.data.class_counts["train"]
        return InputError(
            f"train has only one class, {name}. For a model of good parts alone, {need}.",
            "For a classifier, add a folder for each other class.",
        )

    def describe(self, data: Transformed, split: str) -> pd.DataFrame:
        rows = images.described(self.examples, data, split, self.cropped_copies)
        has_one_class = [head.task for head in self.heads] == ["classification"]
        return rows.assign(label=rows.labels) if has_one_class else rows

    def solver_for(
        self, rows: pd.DataFrame, embed: Callable[[Any], Vectors], groups: list[FeatureGroup]
    ) -> HeadSolver:
        given = self.settings, self.heads, self.class_weights
        return HeadSolver(*given, rows, embed, self.workspace, groups)

    def say_what_it_sees(self) -> None:
        (height, width), usual = self.settings.image.size, self.data.usual_size
        if not usual:  # An earlier release cut the examples.
            return
        sizes = f"The examples are about {usual[1]} x {usual[0]} pixels"
        if self.data.aspect != 1:
            log.info("%s, so the model takes them whole at %d x %d.", sizes, width, height)
        if (shrunk := math.sqrt(math.prod(usual) / (height * width))) >= _FAR_LARGER:
            log.info(
                "%s, and are shrunk %.0f times, which may hide a small defect. `cropline tune` "
                "tries more pixels, and image.size sets them.",
                sizes,
                shrunk,
            )

    def card(self) -> ModelCard:
        reading = self.data.model_card(self.settings.image)
        facts = {key: getattr(reading, key) for key in reading.model_fields_set}
        return super().card().model_copy(update=facts)

    def record_origin(self, saved_model: str, evidence: Evidence) -> None:
        super().record_origin(saved_model, evidence)
        copies.save(self.examples, self.cropped_copies, saved_model)

    def evidence_from(
        self, data: Transformed, embed: images.Embed, most: int, groups: list[FeatureGroup]
    ) -> images.ImageEvidence:
        """`most` is the largest number of examples that the model's gallery may have."""
        rows = {split: self.describe(data, split) for split in data.shards.keys() - {"test"}}
        size = most if self.settings.decision.unknown else 0
        return images.ImageEvidence(rows, self.heads, embed, size, own_width(groups))
