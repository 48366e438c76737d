"""Runs one trial at a time, with the stages' own code. It reads only train and val."""

import statistics
import time
import uuid
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import tensorflow as tf

from components.core.artifacts import gallery
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.summary import EXPORTED
from components.core.errors import InputError
from components.core.features import tensors
from components.core.models import gpu_setup
from components.core.recipe import Recipe
from components.core.recipe.training import Tracking
from components.core.stage.workers import Workers
from components.core.storage import files
from components.embedder.embedding import EmbeddingPass
from components.trainer.decisions.images import described
from components.trainer.embedding_job import EmbeddingJob
from components.trainer.head_fitting import StoredEmbeddings
from components.trainer.image_job import ImageJob
from components.trainer.jobs import open_job
from components.trainer.loop.feed import ONE_WORKER
from components.trainer.training import Job
from cropline.tuning import scoring, trials
from cropline.tuning.scoring import Answers
from cropline.tuning.trials import Cost
from cropline.tuning.worker import Outcome, TuningData
from pipelines.history import TRIAL
from pipelines.launcher import Launcher
from pipelines.result import Observer, RunResult
from pipelines.workspace import Workspace

_TIMINGS, _TIMING_SECONDS = 25, 0.5


class _Examples(NamedTuple):
    originals: str  # ExampleGen's artifact.
    transformed: str


class TrialRunner:
    """`recipe` is the user's own. Its losses and classes decide how every trial is scored."""

    def __init__(self, workspace: Workspace, recipe: Recipe) -> None:
        self._workspace, self._recipe = workspace, recipe
        self._prepared: dict[str, _Examples] = {}
        self._rows = cache(self._describe)

    def data(self) -> TuningData:
        job = self._job(self._recipe)
        manifest = Manifest.load(self._examples(self._recipe).originals)
        used = manifest.table.filter(pc.field("split").isin(["train", "val"]))
        if "val" not in job.data.shards:
            raise InputError("Tuning compares models on val, which is empty. Set data.split.val.")
        classes = max(len(head.classes) for head in job.heads)
        digest = Manifest(manifest.overview, used).digest
        return TuningData(job.data.kind, digest, job.data.examples, classes)

    def cost(self, recipe: Recipe) -> Cost:
        """Times the untrained model in float32, as it would be served."""
        plain = recipe.train.model_copy(update={"precision": "float32"})
        job = self._job(recipe.model_copy(update={"train": plain}), self._examples(self._recipe))
        model, (batch, _, _) = job.whole_plan().model, next(iter(self._val(job)))
        predict = tf.function(lambda inputs: model(inputs, training=False))

        def seconds(size: int) -> float:
            inputs = tf.nest.map_structure(lambda values: values[:size], batch)
            times: list[float] = []
            while len(times) < 2 or (len(times) < _TIMINGS and sum(times[1:]) < _TIMING_SECONDS):
                started = time.perf_counter()
                tf.nest.map_structure(lambda values: values.numpy(), predict(inputs))
                times.append(time.perf_counter() - started)
            return statistics.median(times[1:])  # The first call builds the graph.

        latency = seconds(1)
        size = max(1, min(recipe.train.batch_size, int(_TIMING_SECONDS / latency)))
        return Cost(
            latency_ms=1000 * latency,
            megabytes=4 * sum(int(np.prod(weight.shape)) for weight in model.weights) / 1e6,
            seconds_per_example=seconds(size) / size,
        )

    def missing_embeddings(self, recipe: Recipe, subset: int | None) -> int:
        return len(self._embedding(recipe, subset).missing)

    def score(self, recipe: Recipe, subset: int | None) -> Outcome:
        with self._workspace.entered():
            job = self._job(recipe)
            if isinstance(job, ImageJob) and recipe.training.uses_embeddings:
                return self._on_embeddings(recipe, job, subset)
            job.train()
            # The mark lets `prune` take the checkpoints.
            files.write(files.join(job.checkpoints, EXPORTED), b"")
            return self._outcome(job, {"val": self._answers(job)})

    def _examples(self, recipe: Recipe) -> _Examples:
        """Runs ExampleGen and Transform. Not the Validator, which reads the test split's labels."""
        if (key := repr((recipe.data, recipe.cutting))) not in self._prepared:
            result = RunResult(self._workspace, TRIAL + uuid.uuid4().hex)
            launcher = Launcher(recipe, result, Observer())
            launcher.launch("example_gen")
            launcher.launch("transform")
            self._prepared[key] = _Examples(
                result.stages["example_gen"].outputs["examples"],
                result.stages["transform"].outputs["transformed_examples"],
            )
        return self._prepared[key]

    def _job(self, recipe: Recipe, examples: _Examples | None = None) -> Job[Any]:
        examples = examples or self._examples(recipe)
        running = recipe.running().model_copy(update={"tracking": Tracking(tensorboard=False)})
        job = open_job(examples.transformed, recipe.training, running, self._workspace.folder)
        if recipe is not self._recipe:
            job.settings = self._workspace.pinned(recipe, job.data.kind).training
        return job

    def _val(self, job: Job[Any]) -> tf.data.Dataset:
        val = job.feed().val
        assert val, "`data` has refused a recipe without one."
        return val(ONE_WORKER)

    def _describe(self, examples: str, split: str) -> pd.DataFrame:
        """Returns each example's `group` and `labels`, under a name that all trials share."""
        job = self._job(self._recipe, _Examples("", examples))
        if not isinstance(job, ImageJob):
            names = [f"{split} {number}" for number in range(job.data.examples[split])]
            return pd.DataFrame({"group": names}, index=names)
        rows = described(job.source, split)
        return rows.set_axis(rows.path + " " + rows.number.astype(str))

    def _chosen(self, recipe: Recipe, subset: int | None) -> dict[str, np.ndarray]:
        """Returns the numbers of the examples to embed. In a subset, the classes take turns."""
        examples = self._examples(recipe).transformed
        if subset is None:
            return {
                split: np.arange(len(self._rows(examples, split))) for split in ("train", "val")
            }
        rows = self._rows(examples, "train")
        classes = rows.labels if rows.labels.nunique() < subset else [""] * len(rows)
        return {
            "train": np.sort(gallery.classes_in_turn(list(classes), list(rows.digest))[:subset])
        }

    def _embedding(self, recipe: Recipe, subset: int | None) -> EmbeddingPass:
        places = self._workspace.folder, recipe.code_folder
        settings, chosen = self._workspace.pinned(recipe).embedding, self._chosen(recipe, subset)
        return EmbeddingPass(*self._examples(recipe), settings, *places, only=chosen)

    def _on_embeddings(self, recipe: Recipe, plain: ImageJob, subset: int | None) -> Outcome:
        work, chosen = self._embedding(recipe, subset), self._chosen(recipe, subset)
        with gpu_setup.exact_inference(recipe.resources):
            work.compute(Workers(), recipe.resources, recipe.beam.workers)
        files.remove(folder := self._workspace.path(trials.FOLDER, "embeddings"))
        embedded = work.save(folder)
        job = EmbeddingJob(plain.examples, plain.settings, plain.running, plain.workspace, folder)
        stored, numbers, answers = StoredEmbeddings(folder), chosen["train"], {}
        solver = replace(
            job.solver,
            groups=job.solver.groups.set_axis(numbers),
            embed=lambda split, rows: stored.vectors(split, np.searchsorted(chosen[split], rows)),
        )
        is_solved = True
        if not subset:
            heads, loop = job.fitted_heads()
            vectors, solver, is_solved = stored.vectors("val", chosen["val"]), job.solver, not loop
            logits = {name: vectors @ head.kernel + head.bias for name, head in heads.items()}
            answers["val"] = _with_targets(job, logits, solver.labels("val"), chosen["val"])
        if is_solved:
            sample = solver.sample.index.to_numpy()
            logits = solver.out_of_fold_logits()
            answers["train"] = _with_targets(job, logits, solver.train_labels[sample], sample)
        files.remove(folder)
        rate = work.seconds / embedded if embedded else None
        return self._outcome(job, answers)._replace(seconds_per_embedding=rate)

    def _answers(self, job: Job[Any]) -> dict[str, Answers]:
        """Returns the trained model's answers for val."""
        model, parts = job.whole_plan().model, defaultdict(list)
        predict = tf.function(lambda inputs: model(inputs, training=False), reduce_retracing=True)
        for step, (inputs, targets, weights) in enumerate(self._val(job)):
            logits, size = predict(inputs), len(weights)
            for head in job.heads:
                pair = [values[head.key] if head.key else values for values in (logits, targets)]
                owners = pair[1].value_rowids().numpy() if head.per_item else np.arange(size)
                rows = (np.asarray(v.flat_values if head.per_item else v, np.float32) for v in pair)
                items = *(own.reshape(len(owners), -1) for own in rows), step * size + owners
                parts[head.name].append([own[weights.numpy()[owners] > 0] for own in items])
        return {
            n: Answers(*map(np.concatenate, zip(*own, strict=True))) for n, own in parts.items()
        }

    def _outcome(self, job: Job[Any], answers: dict[str, dict[str, Answers]]) -> Outcome:
        own = self._job(self._recipe)
        heads = [head for head in own.heads if head.weight]
        metrics = [scoring.main_metric(head, own.data) for head in heads]
        table = pd.concat(
            scoring.scores(self._rows(job.examples, split)[["group"]], given, heads, metrics)
            for split, given in answers.items()
        )
        if table.empty:
            raise InputError("The model's answers aren't numbers. Lower train.learning_rate.")
        return Outcome(scoring.summary(table, heads, metrics), table[["group", "label", "score"]])


def _with_targets(
    job: Job[Any], logits: dict[str, np.ndarray], labels: np.ndarray, numbers: np.ndarray
) -> dict[str, Answers]:
    with tf.device("CPU"):
        targets = tensors.targets(tf.constant(labels), job.heads)
    return {h.name: Answers(logits[h.name], targets[h.key].numpy(), numbers) for h in job.heads}
