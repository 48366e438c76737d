"""The Trainer's work on feature records."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from components.core.artifacts.card import CODE_FOLDER, ModelCard
from components.core.errors import InputError, count, some
from components.core.features import tensors
from components.core.features.heads import by_key
from components.core.features.values import GROUP, PLACE, Feature
from components.core.models import record_model, record_signatures, saved_model
from components.core.models.outputs import Outputs
from components.core.models.record_model import Built
from components.core.progress import log
from components.core.recipe.schema import Training
from components.core.storage import files
from components.trainer.decisions.evidence import Evidence, Outcomes
from components.trainer.input import order
from components.trainer.loop.feed import ONE_WORKER, Feed, WorkerShard
from components.trainer.loop.plan import TrainingPlan
from components.trainer.training import Job

_EPOCHS = 60
_SAMPLE = 4
_GROUP_IF_ANY = {GROUP: tf.io.FixedLenFeature([], tf.string, default_value="")}


class RecordJob(Job[Built]):
    @cached_property
    def inputs(self) -> dict[str, Feature]:
        return record_model.inputs_for(self.settings, self.data)

    def _records(self, split: str) -> order.Records:
        return order.Records(self.examples, self.data.shards[split])

    @cached_property
    def _sample(self) -> tf.Tensor:
        return next(iter(order.each_once(self._records("train"), _SAMPLE, ONE_WORKER)[0]))[0]

    def build(self, settings: Training) -> Built:
        sample = tensors.parse(self._sample, self.inputs)
        return record_model.build(settings, self.data, self.running.code_folder, sample)

    def layout(self) -> object:
        return [
            (name, str(feature)) for name, feature in self.inputs.items()
        ], self.built.categories

    def feed(self, prefetch: bool = True) -> Feed:
        train, resources = self.settings.train, self.running.resources
        categories = self.built.categories
        if resources.cache == "pixels":
            resources = resources.model_copy(update={"cache": "records"})

        def parsed(
            batches: tf.data.Dataset, share: WorkerShard, smoothing: float
        ) -> tf.data.Dataset:
            def arrange(serialized: tf.Tensor, weights: tf.Tensor) -> Any:
                serialized = tf.ensure_shape(serialized, [share.of(train.batch_size)])
                targets = by_key(tensors.targets(serialized, self.heads, smoothing))
                features = tensors.parse(serialized, self.inputs)
                if not self.settings.model.is_users:
                    features = record_model.for_mlp(features, list(self.inputs), categories)
                return features, targets, weights

            arranged = batches.map(arrange, resources.input_threads or tf.data.AUTOTUNE)
            return (
                arranged.prefetch(resources.prefetch or tf.data.AUTOTUNE) if prefetch else arranged
            )

        def training(start: int, share: WorkerShard) -> tf.data.Dataset:
            batches, _ = order.shuffled_batches(
                self._records("train"),
                train.batch_size,
                share,
                seed=self.settings.seed,
                start=start,
                buffer=train.shuffle_buffer,
                resources=resources,
            )
            return parsed(batches, share, train.label_smoothing)

        def val(share: WorkerShard) -> tf.data.Dataset:
            batches, _ = order.each_once(self._records("val"), train.batch_size, share)
            return parsed(batches, share, 0.0)

        steps = {split: self._records(split).steps(train.batch_size) for split in self.data.shards}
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
        epochs = self.settings.train.epochs or _EPOCHS
        return replace(self.whole_plan(), epochs=epochs, unit="records"), self.feed()

    def whole_plan(self) -> TrainingPlan:
        plan, model = super().whole_plan(), self.built.model
        if not self.settings.model.is_users:
            # The feed turns its text into numbers, since neither XLA nor a GPU works on text.
            return replace(plan, model=model.network, whole_model=model)
        texts = [name for name, feature in self.inputs.items() if feature.dtype == "string"]
        if plan.train.xla and texts:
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

    def evidence(self, built: Built) -> Evidence:
        heads = [head for head in self.heads if head.classes]
        if not heads or "val" not in self.data.shards:
            return Evidence()

        def run(serialized: tf.Tensor) -> Any:
            logits = built.model(tensors.parse(serialized, self.inputs), training=False)
            named = tf.io.parse_example(serialized, _GROUP_IF_ANY)
            return logits, tensors.targets(serialized, heads), named[GROUP]

        size, parts = self.settings.train.batch_size, defaultdict(list)
        traced = tf.function(run, input_signature=[tf.TensorSpec([size], tf.string)])
        batches, _ = order.each_once(self._records("val"), size, ONE_WORKER)
        for step, (serialized, weights) in enumerate(batches):
            logits, targets, named = traced(serialized)
            # Without `data.group`, each record is a group of its own.
            groups = np.array([name or n for n, name in enumerate(named.numpy(), step * size)], "O")
            for head in heads:
                pair = logits[head.key] if head.key else logits, targets[head.key]
                owners = pair[1].value_rowids().numpy() if head.per_item else np.arange(size)
                is_real = weights.numpy()[owners] > 0
                rows = (np.asarray(v.flat_values if head.per_item else v)[is_real] for v in pair)
                parts[head.name].append(Outcomes(next(rows), next(rows), groups[owners[is_real]]))
        return Evidence(["val"], {name: Outcomes.joined(own) for name, own in parts.items()})

    def export(self, built: Built, card: ModelCard, outputs: Outputs, folder: str) -> ModelCard:
        facts = {
            "inputs": self.inputs,
            "categories": built.categories,
            "reading": self.data.reading,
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
