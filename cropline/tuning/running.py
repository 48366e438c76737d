"""Runs one trial at a time, with the stages' own code. It never reads the gate's split."""

import math
import statistics
import time
import uuid
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import tensorflow as tf

from components.core.artifacts import gallery
from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.summary import EXPORTED
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.features.heads import target_array
from components.core.recipe import Recipe
from components.core.recipe.training import Tracking
from components.core.stage.workers import Workers
from components.core.storage import files
from components.embedder.embedding import EmbeddingPass
from components.trainer import own_val
from components.trainer.image_job import ImageJob
from components.trainer.jobs import open_job
from components.trainer.loop.feed import ONE_WORKER
from components.trainer.training import Answers, Job
from cropline.tuning import scoring
from cropline.tuning.trials import Cost
from cropline.tuning.worker import Outcome, TuningData
from pipelines.history import TRIAL
from pipelines.launcher import Launcher
from pipelines.result import Observer, RunResult
from pipelines.workspace import Workspace

_TIMINGS, _TIMING_SECONDS = 25, 0.5
_Answered = tuple[pd.DataFrame, dict[str, Answers]]  # Some examples, and each output's answers.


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
            raise InputError("Tuning needs a val split, which is empty. Set data.split.val.")
        if isinstance(job, ImageJob) and job.has_one_class:
            raise InputError("Tuning compares settings on labelled defects, and train has none.")
        classes = max(len(head.classes) for head in job.heads)
        digest = Manifest(manifest.overview, used).digest
        side = math.sqrt(math.prod(job.data.usual_size or [0]))
        return TuningData(job.data.kind, digest, job.data.examples, classes, side, bool(job.good))

    def cost(self, recipe: Recipe) -> Cost:
        """Times the untrained model in float32, as it would be served."""
        plain = recipe.train.model_copy(update={"precision": "float32"})
        job = self._job(recipe.model_copy(update={"train": plain}), self._examples(self._recipe))
        job.loop_data = job.data  # Any batch will do, so nothing need be set aside.
        model, val = job.fed_model(job.built), job.feed().val
        assert val, "`data` has refused a recipe without one."
        batch, _, _ = next(iter(val(ONE_WORKER)))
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
            if "val" not in job.loop_data.shards:
                raise InputError("Train is too small to set a part aside. Set data.split.test.")
            loop = job.train()
            # The mark lets `prune` take the checkpoints.
            files.write(files.join(job.checkpoints, EXPORTED), b"")
            val = _named(job.describe(job.loop_data, "val"))
            # Val chose the best epoch, which would flatter it beside a solved head.
            is_fine_tuned = isinstance(job, ImageJob) and recipe.model.is_fine_tuned
            with loop.at_last_epoch() if is_fine_tuned else nullcontext():
                return self._outcome([(val, job.answers(job.built))])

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
            job.settings = job.data.fitted(self._workspace.pinned(recipe, job.data.kind).training)
        return job

    def _describe(self, examples: str, split: str) -> pd.DataFrame:
        job = self._job(self._recipe, _Examples("", examples))
        return job.describe(job.data, split)

    def _chosen(self, recipe: Recipe, subset: int | None) -> dict[str, pd.DataFrame]:
        """Returns the examples to embed, by split. In a subset, the classes take turns."""
        examples = self._examples(recipe).transformed
        train = self._rows(examples, "train")
        if subset:
            classes = train.labels if train.labels.nunique() < subset else [""] * len(train)
            in_turn = gallery.classes_in_turn(list(classes), list(train.digest))
            return {"train": train.iloc[np.sort(in_turn[:subset])]}
        if own_val.is_needed(Transformed.load(examples)):
            return {"train": train}
        return {"train": train, "val": self._rows(examples, "val")}

    def _embedding(self, recipe: Recipe, subset: int | None) -> EmbeddingPass:
        places = self._workspace.folder, recipe.code_folder
        settings, chosen = self._workspace.pinned(recipe).embedding, self._chosen(recipe, subset)
        numbers = {split: rows.index.to_numpy() for split, rows in chosen.items()}
        return EmbeddingPass(*self._examples(recipe), settings, *places, only=numbers)

    def _on_embeddings(self, recipe: Recipe, job: ImageJob, subset: int | None) -> Outcome:
        """Scores a solved head by cross-validation, and on val unless that is the gate's."""
        job.settings.check_solvable()
        work, chosen = self._embedding(recipe, subset), self._chosen(recipe, subset)
        work.compute(Workers(), recipe.resources, recipe.beam.workers)
        train = chosen["train"].reset_index(drop=True)
        solver = job.solver_for(train, work.reader("train"), work.groups)
        scored = [_with_targets(job, solver.sample, solver.out_of_fold_logits())]
        if "val" in chosen:
            val = work.reader("val")(np.arange(len(chosen["val"])))
            logits = {name: val @ head.kernel + head.bias for name, head in solver.solved().items()}
            scored.append(_with_targets(job, chosen["val"], logits))
        rate = work.seconds / len(work.missing) if len(work.missing) else None
        return self._outcome(scored)._replace(seconds_per_embedding=rate)

    def _outcome(self, scored: list[_Answered]) -> Outcome:
        own = self._job(self._recipe)
        heads = [head for head in own.heads if head.weight]
        metrics = [scoring.main_metric(head, own.data) for head in heads]
        table = pd.concat(scoring.scores(*part, heads, metrics) for part in scored)
        if table.empty:
            raise InputError("The model's answers aren't numbers. Lower train.learning_rate.")
        scores = table[["group", "label", "score", "credit"]]
        return Outcome(scoring.summary(table, heads, metrics), scores)


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the examples' groups, each under a name that all trials share."""
    crops = rows.number if "number" in rows else rows.groupby("path").cumcount()
    return rows[["group"]].set_axis(rows.path + " " + crops.astype(str))


def _with_targets(job: ImageJob, rows: pd.DataFrame, logits: dict[str, Vectors]) -> _Answered:
    labels, owners = rows.labels.tolist(), np.arange(len(rows))
    return _named(rows), {
        head.name: Answers(logits[head.name], target_array(labels, head), owners)
        for head in job.heads
    }
