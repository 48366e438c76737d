"""Spends the time on trials: each once, and only if its measured cost fits."""

import statistics
import time
from typing import Any

from components.core import digests
from components.core.errors import CroplineError
from components.core.progress import duration, log
from components.core.recipe import Recipe, loading
from components.core.storage import files
from components.trainer import identity
from cropline.tuning import trials, wording
from cropline.tuning.trials import Cost, ScoredTrial, Settings, Trial, TrialStore
from cropline.tuning.worker import OutOfTimeError, TuningData, Worker
from pipelines.workspace import Workspace

# Before an image model's first example: to build it and convert it, or to trace its training step.
_START_SECONDS = 20.0


class Search:
    """`values` are the keys of the user's recipe, with absolute paths."""

    def __init__(
        self, values: dict[str, Any], workspace: Workspace, worker: Worker, fresh: bool = False
    ) -> None:
        self._values, self._worker = values, worker
        self.recipe = self.with_settings({})
        self.data: TuningData = worker.call("data")
        self._store = TrialStore(workspace.path(trials.FOLDER, self.data.digest[:16]))
        if fresh:
            files.remove(self._store.folder)
        self.trials: dict[str, Trial] = {}
        self.scored: dict[str, ScoredTrial] = {}
        self._costs: dict[str, Cost] = {}
        # The Embedder's time for an example, over that in float32, by network.
        self._embedding_shares: dict[str, float] = {}
        self._correction = 1.0  # The last training's time, over its estimate.

    def with_settings(self, settings: Settings) -> Recipe:
        return loading.checked(Recipe, loading.with_settings(self._values, settings.items()))

    @property
    def seconds_left(self) -> float:
        return self._worker.deadline - time.monotonic()

    @property
    def is_over(self) -> bool:
        most = self.recipe.tune.trials
        return self.seconds_left <= 0 or bool(most and len(self.trials) >= most)

    def finished(self, subset: int | None = None) -> list[ScoredTrial]:
        return [own for own in self.scored.values() if own.trial.subset == subset]

    def has_begun(self, settings: Settings, subset: int | None = None) -> bool:
        return self._store.load(self._key(settings, subset))[0] is not None

    def attempt(
        self, settings: Settings, subset: int | None = None, share: float | None = 1.0
    ) -> ScoredTrial | None:
        """Tries the settings, if that takes at most `share` of the time that is left."""
        if (key := self._key(settings, subset)) in self.scored or self.is_over:
            return self.scored.get(key)
        stored, scores = self._store.load(key)
        trial = (stored or Trial(settings={}, subset=subset)).model_copy(
            update={"settings": settings}
        )
        if trial.cost:
            trial.cost = self._costs.setdefault(trial.network, trial.cost)
        if trial.state == "unfinished":
            scores = self._run(key, trial, None if stored else share)
        if trial.seconds_per_embedding and trial.cost:
            measured = trial.seconds_per_embedding / trial.cost.seconds_per_example
            self._embedding_shares[trial.network] = measured
        if (
            trial.state == "done"
            and trial.cost
            and (reason := self._why_over_the_limit(trial.cost))
        ):
            trial.state, trial.reason = "over the limit", reason
        is_news = key not in self.trials or trial.state != self.trials[key].state
        self.trials[key] = trial
        if is_news:
            log.info(
                "%s",
                wording.of_trial(trial, is_earlier=bool(stored and stored.state != "unfinished")),
            )
        if trial.state == "done" and scores is not None:
            self.scored[key] = ScoredTrial(trial, scores)
        return self.scored.get(key)

    def estimate(self, settings: Settings, cost: Cost) -> float:
        """Returns the seconds that the Keras loop would take."""
        training, sizes = self.with_settings(settings).training, self.data.examples
        is_image = self.data.kind == "images"
        epochs = training.epochs(self.data.kind)
        # A step is a pass forward and two back, through the part that is trained.
        passes = 1.5 if is_image and (training.model.frozen or training.model.train_blocks) else 3
        examples = epochs * (passes * sizes["train"] + sizes["val"])
        examples += sizes["train"] * (2 if is_image and training.model.is_fine_tuned else 1)
        if is_image and training.has_fixed_features:
            examples = sizes["train"] + 2 * sizes["val"]
        return (
            self._correction * examples * cost.seconds_per_example + _START_SECONDS * is_image / 2
        )

    def embedding_estimate(self, examples: int, seconds_in_float32: float) -> float:
        """Returns the seconds that a new network would take, judging by the others so far."""
        share = statistics.median(self._embedding_shares.values() or [1.0])
        return _START_SECONDS + examples * seconds_in_float32 * share

    def _key(self, settings: Settings, subset: int | None) -> str:
        """Identifies a trial by what it trains, however that was written."""
        try:
            recipe = self.with_settings(settings)
            code = identity.of_code(recipe.training, recipe.code_folder)
        except CroplineError:
            return digests.of_values(settings)
        parts = recipe.training, recipe.cutting, recipe.retrain, self.recipe.tasks
        data = recipe.data.model_dump(mode="json", exclude={"path", "corrections"})
        dumped = [part.model_dump(mode="json") for part in parts]
        return digests.of_values(identity.CODE_VERSION, dumped, data, code, subset)

    def _run(self, key: str, trial: Trial, share: float | None) -> Any:
        """Fills in the trial, and returns its scores if it has any."""
        started, scores = time.monotonic(), None
        try:
            recipe = self.with_settings(trial.settings)
            trial.network, cost = self._measured(recipe)
            trial.cost = cost
            if reason := self._why_over_the_limit(cost):
                trial.state, trial.reason = "over the limit", reason
                return None
            needed = self._seconds_for(trial, recipe, cost)
            if share is not None and needed > share * self.seconds_left:
                trial.state, trial.reason = "no time", f"It would take about {duration(needed)}."
                return None
            self._store.save(key, trial)
            left = self.seconds_left
            trial.metrics, scores, rate = self._worker.call("score", recipe, trial.subset)
            trial.state, trial.examples, trial.seconds_per_embedding = "done", len(scores), rate
            if not self._uses_embeddings(recipe) and share is not None:
                self._correction *= min((left - self.seconds_left) / needed, 2.0)
        except OutOfTimeError:
            trial.reason = "The time ran out. The same command goes on with it."
            return None
        except CroplineError as error:
            trial.state, trial.reason = "failed", " ".join(error.lines)
        finally:
            trial.seconds = round(time.monotonic() - started, 1)
        self._store.save(key, trial, scores)
        return scores

    def _uses_embeddings(self, recipe: Recipe) -> bool:
        return self.data.kind == "images" and recipe.training.uses_embeddings

    def _measured(self, recipe: Recipe) -> tuple[str, Cost]:
        model = recipe.model.model_dump(include={"backbone", "args", "mirror", "turns"})
        network = digests.of_values(model, recipe.image.size, recipe.inputs)
        if network not in self._costs:
            self._costs[network] = self._worker.call("cost", recipe)
        return network, self._costs[network]

    def _seconds_for(self, trial: Trial, recipe: Recipe, cost: Cost) -> float:
        if not self._uses_embeddings(recipe):
            return self.estimate(trial.settings, cost)
        missing: int = self._worker.call("missing_embeddings", recipe, trial.subset)
        if share := self._embedding_shares.get(trial.network):
            return missing * cost.seconds_per_example * share
        return missing and self.embedding_estimate(missing, cost.seconds_per_example)

    def _why_over_the_limit(self, cost: Cost) -> str:
        limits = self.recipe.tune
        if limits.max_latency_ms and cost.latency_ms > limits.max_latency_ms:
            return f"tune.max_latency_ms is {limits.max_latency_ms:g}."
        if limits.max_megabytes and cost.megabytes > limits.max_megabytes:
            return f"tune.max_megabytes is {limits.max_megabytes:g}."
        return ""
