"""The Trainer's work on feature records."""

import os
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from components.core.artifacts.card import CODE_FOLDER, ModelCard
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, count, some
from components.core.features import tensors
from components.core.features.heads import by_key
from components.core.features.values import DIGEST, GROUP, PLACE, Feature
from components.core.models import record_model, record_signatures, saved_model
from components.core.models.outputs import Outputs
from components.core.models.record_model import RecordNetwork
from components.core.progress import log
from components.core.recipe.data import Reading
from components.core.recipe.schema import Training
from components.core.storage import files
from components.trainer.decisions.evidence import Evidence, Outcomes
from components.trainer.input import order
from components.trainer.loop.feed import ONE_WORKER, Feed, WorkerShard
from components.trainer.loop.plan import TrainingPlan
from components.trainer.training import Job

_SAMPLE = 4
_NAMES = dict.fromkeys([PLACE, DIGEST, GROUP], tf.io.FixedLenFeature([], tf.string, ""))
_NAMES_AT_ONCE = 1024


class RecordJob(Job[RecordNetwork]):
    @cached_property
    def inputs(self) -> dict[str, Feature]:
        return record_model.inputs_for(self.settings, self.data)

    def _records(self, split: str) -> order.Records:
        return order.Records(self.examples, self.loop_data.shards[split])

    @cached_property
    def _sample(self) -> tf.Tensor:
        train = order.Records(self.examples, self.data.shards["train"])
        return next(iter(order.each_once(train, _SAMPLE, ONE_WORKER)[0]))[0]

    def build(self, settings: Training) -> RecordNetwork:
        sample = tensors.parse(self._sample, self.inputs)
        return record_model.build(settings, self.data, self.running.code_folder, sample)

    def layout(self) -> object:
        inputs = [(name, str(feature)) for name, feature in self.inputs.items()]
        return inputs, self.built.categories

    def describe(self, data: Transformed, split: str) -> pd.DataFrame:
        stored = order.Records(self.examples, data.shards[split])
        batches, _ = order.each_once(stored, min(stored.size, _NAMES_AT_ONCE), ONE_WORKER)
        names = batches.map(lambda serialized, _: tf.io.parse_example(serialized, _NAMES))
        rows = pd.concat(map(pd.DataFrame, names.as_numpy_iterator()), ignore_index=True)
        rows = rows[: stored.size].map(bytes.decode)
        # Without `data.group`, a record is related only to its copies.
        groups = rows[GROUP].where(rows[GROUP] != "", rows[DIGEST])
        return pd.DataFrame({"path": rows[PLACE], "digest": rows[DIGEST], "group": groups})

    def feed(self, prefetch: bool = True) -> Feed:
        train, resources = self.settings.train, self.running.resources
        categories = self.built.categories
        if resources.cache == "pixels":
            resources = resources.model_copy(update={"cache": "records"})

        def parsed(
            batches: tf.data.Dataset, worker: WorkerShard, smoothing: float
        ) -> tf.data.Dataset:
            def arrange(serialized: tf.Tensor, weights: tf.Tensor) -> Any:
                serialized = tf.ensure_shape(serialized, [worker.of(train.batch_size)])
                targets = by_key(tensors.targets(serialized, self.heads, smoothing))
                features = tensors.parse(serialized, self.inputs)
                if not self.settings.model.is_users:
                    features = record_model.for_mlp(features, list(self.inputs), categories)
                return features, targets, weights

            arranged = batches.map(arrange, resources.input_threads or tf.data.AUTOTUNE)
            return (
                arranged.prefetch(resources.prefetch or tf.data.AUTOTUNE) if prefetch else arranged
            )

        def training(start: int, worker: WorkerShard) -> tf.data.Dataset:
            batches, _ = order.shuffled_batches(
                self._records("train"),
                train.batch_size,
                worker,
                seed=self.settings.seed,
                start=start,
                buffer=train.shuffle_buffer,
                resources=resources,
            )
            return parsed(batches, worker, train.label_smoothing)

        def val(worker: WorkerShard) -> tf.data.Dataset:
            batches, _ = order.each_once(self._records("val"), train.batch_size, worker)
            return parsed(batches, worker, 0.0)

        steps = {
            split: self._records(split).steps(train.batch_size) for split in self.loop_data.shards
        }
        return Feed(training, steps["train"], val if "val" in steps else None, steps.get("val", 0))

    def plan(self) -> tuple[TrainingPlan, Feed]:
        built, chosen = self.built, self.settings.model
        self._check_predictions()
        for name in built.scaled:
            flat = (self.data.ranges[name].min_and_scale()[1] == 0).nonzero()[0]
            if len(flat):
                whole = len(flat) == len(self.data.ranges[name].min)
                where = "" if whole else f" at {some(map(str, flat))}"
                log.warning(
                    "The feature %s is constant%s in train, so its scale is 0.", name, where
                )
        log.info(
            "Training %s, with %s, on %s. It takes %s.",
            chosen.backbone if chosen.is_users else "mlp",
            count(sum(weight.numpy().size for weight in built.model.weights), "weight"),
            self.devices.name,
            some(self.inputs, 12),
        )
        return replace(self.base_plan(), unit="records"), self.feed()

    def fed_model(self, built: RecordNetwork) -> keras.Model:
        # The feed turns the default model's text into numbers, since neither XLA nor a GPU works
        # on text.
        return built.model if self.settings.model.is_users else built.model.network

    def base_plan(self) -> TrainingPlan:
        plan = super().base_plan()
        texts = [name for name, feature in self.inputs.items() if feature.dtype == "string"]
        if plan.train.xla and texts and self.settings.model.is_users:
            log.warning(
                "Training without train.xla, since XLA can't take the text in %s. If your model "
                "doesn't read it, name the other features in `inputs`.",
                some(texts),
            )
            return replace(plan, train=plan.train.model_copy(update={"xla": False}))
        return plan

    def _check_predictions(self) -> None:
        with self.devices.strategy.scope():
            outputs = self.built.model(tensors.parse(self._sample, self.inputs))
        wanted = tensors.targets(self._sample, self.heads)
        for head in self.heads:
            given, target = outputs[head.key] if head.key else outputs, wanted[head.key]
            sizes = tf.size(given), tf.size(target)
            if sizes[0] != sizes[1]:
                first = tensors.parse(self._sample, {PLACE: Feature(dtype="string", shape=())})
                raise InputError(
                    f"model.backbone gives {int(sizes[0]):,} values of {head.name} for {_SAMPLE} "
                    f"records from {first[PLACE][0].numpy().decode()} on, but their label "
                    f"{head.label} needs {int(sizes[1]):,}."
                )

    def evidence(self, built: RecordNetwork) -> Evidence:
        names = [head.name for head in self.heads if head.classes]
        if not names or "val" not in self.loop_data.shards:
            return Evidence()
        groups = self.describe(self.loop_data, "val").group.to_numpy()
        outcomes = {
            name: Outcomes(logits, targets, groups[owners])
            for name, (logits, targets, owners) in self.answers(built).items()
            if name in names
        }
        return Evidence(["val"], outcomes)

    def _reading(self) -> Reading:
        """The default model takes NaN as the minimum. A column of whole numbers can't hold NaN."""
        reading, chosen = self.data.reading, self.settings.model
        features = dict(reading.features)
        for name in () if chosen.is_users or reading.map else self.inputs.keys() & features.keys():
            spec = features[name]
            if (
                spec.decimal
                and spec.dtype == "int64"
                and (spec.empty, spec.default) == (None, None)
            ):
                lowest = 0 if chosen.normalize == "none" else self.data.ranges[name].min[0]
                features[name] = spec.model_copy(update={"empty": int(lowest)})
        return reading.model_copy(update={"features": features})

    def export(
        self, built: RecordNetwork, card: ModelCard, outputs: Outputs, folder: str
    ) -> ModelCard:
        facts = {
            "inputs": self.inputs,
            "categories": built.categories,
            "reading": self._reading(),
        }
        card = card.model_copy(update=facts)
        signatures, predict = record_signatures.functions(built.model, card, outputs)
        card = saved_model.save(
            built.model, card, signatures, outputs, folder, {"predict": predict}
        )
        if card.reading.map:
            files.write(files.join(folder, CODE_FOLDER), os.fsencode(self.running.code_folder))
        if not self.settings.model.is_users:
            saved_model.save_layers(built.model.network, folder)
        return card
