"""The Trainer's work: from transformed examples to a trained and exported model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import keras
from tfx.utils import path_utils

from components.core import digests
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.summary import CHECKPOINTS, EXPORTED, Sample, TrainingSummary
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest
from components.core.features.balance import is_skewed
from components.core.features.heads import Head
from components.core.models import record_model
from components.core.models.classifier import Classifier
from components.core.models.outputs import Outputs
from components.core.progress import log
from components.core.recipe.schema import Running, Training
from components.core.recipe.training import Named, Train
from components.core.registry import seen, serving
from components.core.storage import files, text
from components.trainer import identity, warm_start
from components.trainer.decisions import fitting
from components.trainer.decisions.evidence import Evidence
from components.trainer.loop import devices as finding
from components.trainer.loop import precision, tracking
from components.trainer.loop.feed import Feed, WorkerShard
from components.trainer.loop.fitting import Loop
from components.trainer.loop.objective import Output
from components.trainer.loop.plan import TrainingPlan

Built = TypeVar("Built", bound=Classifier | record_model.Built)


@dataclass
class Job(ABC, Generic[Built]):
    """A training on any kind of examples. `jobs.open_job` chooses the subclass."""

    examples: str  # Transform's artifact.
    settings: Training
    running: Running
    workspace: str

    @abstractmethod
    def build(self, settings: Training) -> Built: ...

    @abstractmethod
    def feed(self, prefetch: bool = True) -> Feed: ...

    @abstractmethod
    def evidence(self, built: Built) -> Evidence:
        """Returns the trained model's outputs for examples that it wasn't trained on."""

    @abstractmethod
    def export(self, built: Built, card: ModelCard, outputs: Outputs, folder: str) -> ModelCard: ...

    def plan(self) -> tuple[TrainingPlan, Feed]:
        """Returns what the loop trains and its data, and tells the user."""
        return self.whole_plan(), self.feed()

    def whole_plan(self) -> TrainingPlan:
        """Returns the plan of the model that takes `feed`'s batches."""
        return self.base_plan(self.built.model)

    def samples(self) -> list[Sample]:
        return []

    def layout(self) -> object:
        """Returns what else must match for a warm start, beside the weights' shapes."""
        return None

    @cached_property
    def data(self) -> Transformed:
        return Transformed.load(self.examples)

    @cached_property
    def heads(self) -> list[Head]:
        heads = self.data.heads(self.settings)
        fitting.targets_of(self.settings.decision, heads)  # A wrong name is told before training.
        return heads

    @cached_property
    def devices(self) -> finding.Devices:
        devices = finding.find(self.running.resources)
        WorkerShard(0, devices.replicas).of(self.settings.train.batch_size)
        return devices

    @cached_property
    def built(self) -> Built:
        with self.devices.strategy.scope():
            return self.build(self.settings.model_copy(update={"train": self._train}))

    @cached_property
    def _train(self) -> Train:
        """The `train` settings, with the precision that `auto` means on these devices."""
        train = self.settings.train
        if train.precision != "auto":
            return train
        return train.model_copy(update={"precision": precision.fastest(self.devices.has_gpus)})

    @property
    def architecture(self) -> str:
        chosen, built = self.settings.model, self.built
        shapes = [list(weight.shape) for weight in warm_start.trunk(built.model, built.dense)]
        # Where the last layers aren't ours, their columns can't be matched to classes.
        classes = [(head.name, head.classes) for head in self.heads if head.name not in built.dense]
        # Earlier releases could pool and normalise a ready-made backbone in another way.
        is_other = chosen.is_ready_made and self.data.kind == "images"
        named = [chosen.backbone, chosen.args, chosen.normalize, *["as trained"] * is_other]
        return digests.of_values(self.data.kind, named, shapes, classes, self.layout())

    @cached_property
    def _settings_digest(self) -> str:
        return identity.of_settings(self.settings, self.data, self.running.code_folder)

    @cached_property
    def _parent_id(self) -> str | None:
        version = serving.baseline(self._serving) if self.running.warm_start else None
        if version is None:
            return None
        # The model in service is this very training, so its checkpoints are taken up again.
        if (version.card.data, version.card.settings) == (self.data.source, self._settings_digest):
            return version.card.warm_start
        if version.card.architecture != self.architecture:
            log.warning(
                "The architecture is not that of version %d, so this training starts afresh.",
                version.number,
            )
            return None
        return version.card.id

    @property
    def _serving(self) -> str:
        return files.join(self.workspace, serving.FOLDER)

    @cached_property
    def parent(self) -> serving.Version | None:
        """The version that a warm start begins from."""
        versions = serving.not_withdrawn(self._serving) if self._parent_id else ()
        return next((v for v in versions if v.card.id == self._parent_id and v.is_intact), None)

    @property
    def checkpoints(self) -> str:
        """The checkpoints' folder, named by the data and the settings that affect the model."""
        settings = self.settings.model_copy(update={"train": self.settings.train.shaping})
        key = digests.of_values(
            identity.CODE_VERSION,
            self.data.digest,
            [head.classes for head in self.heads],
            identity.of_settings(settings, self.data, self.running.code_folder),
            self._parent_id,
        )
        return files.join(self.workspace, CHECKPOINTS, key[:16])

    def base_plan(self, model: keras.Model) -> TrainingPlan:
        train, [first, *others] = self._train, self.heads
        monitor = "loss"
        if not others and first.task == "classification":
            monitor = "balanced_accuracy" if is_skewed(self._sizes(first).values()) else "accuracy"
        return TrainingPlan(
            model=model,
            outputs={head.key: self._output(head) for head in self.heads},
            train=train,
            epochs=self.settings.epochs,
            checkpoints=self.checkpoints,
            running=self.running,
            monitor=monitor,
            description=self.settings.model_dump(mode="json"),
        )

    def _output(self, head: Head) -> Output:
        given = self.settings.all_outputs[head.name]
        output = Output(given.loss_function, given.weight, given.metrics, width=head.width)
        output = replace(output, class_weights=self.class_weights[head.name])
        if head.task != "classification":
            return output
        metrics = (Named(name="accuracy"), Named(name="balanced_accuracy"), *output.metrics)
        return replace(output, metrics=metrics)

    def _sizes(self, head: Head) -> dict[str, int]:
        counts = self.data.labels[head.label].counts
        return counts["train"] if counts and head.by_name else {}

    @cached_property
    def class_weights(self) -> dict[str, list[float] | None]:
        return {head.name: self._class_weights(head) for head in self.heads}

    def _class_weights(self, head: Head) -> list[float] | None:
        wanted, sizes = self.settings.train.class_weights, self._sizes(head)
        if isinstance(wanted, dict):
            given = {text.name(name): weight for name, weight in wanted.items()}
            known = [name for other in self.heads for name in other.classes]
            for name in (name for name in wanted if text.name(name) not in known):
                raise InputError(f"train.class_weights has no class {name}. {nearest(name, known)}")
            weights = [given.get(name, 1.0) for name in head.classes]
            return weights if head.task == "classification" else None
        if (
            head.task != "classification"
            or not sizes
            or wanted == "none"
            or (wanted == "auto" and not is_skewed(sizes.values()))
        ):
            return None
        mean = sum(sizes.values()) / len(sizes)
        return [mean / sizes[name] if name in sizes else 1.0 for name in head.classes]

    def train(self) -> Loop:
        """Trains, on every worker. The best weights end in `built.model`."""
        if self.parent:
            log.info("Starting from the weights of version %d.", self.parent.number)
            with self.devices.strategy.scope():
                built = self.built
                warm_start.take_weights(built.model, built.dense, self.heads, self.parent.folder)
        files.remove(files.join(self.checkpoints, EXPORTED))
        loop = Loop(*self.plan(), self.devices)
        loop.run()
        return loop

    def run(self, model: str, model_run: str) -> ModelCard:
        """Trains, and fills the folders of the Trainer's two artifacts."""
        return self.publish(self.train(), path_utils.serving_model_dir(model), model_run)

    def publish(self, loop: Loop, saved_model: str, model_run: str) -> ModelCard:
        summary = self.summary(loop, model_run)
        summary.samples = self.samples()
        summary.save(model_run)
        built = self.in_float32()
        card, evidence = self.with_decisions(self.card(), lambda: self.evidence(built))
        outputs = Outputs(card, evidence.references)
        card = self.export(built, self.with_layout(card), outputs, saved_model)
        self.record_origin(saved_model, evidence)
        files.write(files.join(self.checkpoints, EXPORTED), b"")
        return card

    def summary(self, loop: Loop, model_run: str) -> TrainingSummary:
        """Writes the loop's log into `model_run`, and returns its summary."""
        tracking.write_csv(model_run, loop.state.history)
        return TrainingSummary(
            history=loop.state.history,
            monitor=loop.monitor.name,
            best_epoch=loop.state.best_epoch,
            stopped_early=loop.state.stopped,
            start=loop.state.start,
            checkpoints=self.checkpoints.rpartition("/")[2],
            warm_start=self.parent.number if self.parent else None,
        )

    def card(self) -> ModelCard:
        """Returns all of the model's card that is known without building the model."""
        return ModelCard(
            kind=self.data.kind,
            heads=self.heads,
            data=self.data.source,
            examples=self.data.examples,
            settings=self._settings_digest,
            warm_start=self._parent_id,
        )

    def with_decisions(
        self, card: ModelCard, gather: Callable[[], Evidence]
    ) -> tuple[ModelCard, Evidence]:
        if not any(dict(self.settings.decision).values()):
            return card, Evidence()
        decisions = fitting.fit(self.settings.decision, self.heads, evidence := gather())
        return card.model_copy(update={"decisions": decisions}), evidence

    def with_layout(self, card: ModelCard) -> ModelCard:
        places = warm_start.places(self.built.model, self.built.dense)
        return card.model_copy(update={"architecture": self.architecture, "head_weights": places})

    def record_origin(self, saved_model: str, evidence: Evidence) -> None:
        """Lists in the exported model the files that it saw, and what it was trained on."""
        if evidence.gallery:
            evidence.gallery.save(saved_model)
        ancestors = [extra(self.parent.folder)] if self.parent else []
        seen.save_trained_on(extra(saved_model), seen.load_trained_on(self.examples, *ancestors))
        if files.info(listed := files.join(self.examples, seen.FILES)):
            files.link(listed, files.join(extra(saved_model), seen.FILES))

    def in_float32(self) -> Built:
        """Returns the trained model in float32 on one device, which any CPU can serve."""
        if self._train.precision == "float32" and self.devices.replicas == 1:
            return self.built
        train = self.settings.train.model_copy(update={"precision": "float32"})
        built = self.build(self.settings.model_copy(update={"train": train}))
        built.model.set_weights(self.built.model.get_weights())
        return built
