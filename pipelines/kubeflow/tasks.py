"""What runs in a pod of a Kubeflow run."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from components.core import printable
from components.core.errors import CroplineError, sigterm_as_error
from components.core.progress import log
from components.core.stages import DATA_STAGES, GPU_STAGES, STAGES
from components.core.storage import files
from pipelines.announcing import news
from pipelines.history import History
from pipelines.kubeflow import outcomes, volumes
from pipelines.kubeflow.outcomes import Outcome, RepeatedError
from pipelines.kubeflow.plan import REFUSED, TUNE, Plan, literal
from pipelines.lock import Lease
from pipelines.result import NOT_BLESSED, Observer, RunResult
from pipelines.workspace import Workspace


@dataclass
class Task:
    name: str  # A stage, check, refused, tune or worker.
    compiled: Plan
    given: dict[str, Any]  # Kubeflow's ExecutorInput.
    observer: Observer
    verdict: Callable[[RunResult], list[str]]
    tune: Callable[[Plan, Workspace], tuple[dict[str, Any], list[str]]]  # Its JSON and its table.

    def __post_init__(self) -> None:
        self._parameters: dict[str, Any] = self.given["inputs"]["parameterValues"]
        self._run = str(self._parameters["run"])
        self._workspace = Workspace(self.compiled.workspace)
        self._is_launcher = self.name == "trainer" and self.compiled.settings.workers > 1

    def _plan(self, gpus: int | None = None) -> Plan:
        """Returns the plan with this run's parameters, for a pod that has so many GPUs."""
        overrides = [str(override) for override in self._parameters.get("overrides", ())]
        if gpus is not None:
            overrides.append(f"resources.gpus={gpus}")
        return self.compiled.with_parameters(self._parameters.get("data_path", ""), overrides)

    def perform(self) -> None:
        self._prepare()
        self._repeat_a_failure()
        if self.name == REFUSED:  # Repeating the Pusher's verdict is all that it does.
            return None
        if self.name != "worker":  # An earlier attempt's failure isn't how this run will end.
            outcomes.forget(self._workspace, self._run)
        lease = Lease.of_kubeflow_run(self._workspace, self._run, self.compiled.settings)
        try:
            if self.name == "worker":  # It only watches the lease, which its launcher holds.
                with sigterm_as_error(), lease.kept(renewing=False):
                    return self._work()
            with sigterm_as_error(), ExitStack() as unless_handed_on:
                unless_handed_on.callback(lease.release)
                lease.take() if self.name in ("check", TUNE) else lease.renew()
                with lease.kept():
                    {"check": self._check, TUNE: self._tune}.get(self.name, self._stage)()
                if self.name not in (STAGES[-1], TUNE):
                    lease.renew()
                    unless_handed_on.pop_all()
        except Exception as error:
            self._record(error)
            raise

    def _record(self, error: Exception) -> None:
        status = error.exit_status if isinstance(error, CroplineError) else 1
        outcome = Outcome(status=status, message=printable.joined(news.reason(error)))
        # A worker that stops because another has failed must not hide that failure.
        if not isinstance(error, RepeatedError) and (outcome.is_final or self.name != "worker"):
            with suppress(CroplineError, OSError):  # The workspace may be what failed.
                outcomes.save(self._workspace, self._run, outcome)

    def _prepare(self) -> None:
        volumes.prepare(self._workspace, self.compiled.recipe)
        # The check downloads the backbone once, for every pod and run.
        if not files.is_url(self._workspace.folder):
            os.environ.setdefault("HF_HOME", self._workspace.path("downloads", "huggingface"))
            os.environ.setdefault("KERAS_HOME", self._workspace.path("downloads", "keras"))
            os.environ.setdefault("XDG_CACHE_HOME", self._workspace.path("downloads"))

    def _repeat_a_failure(self) -> None:
        outcome = outcomes.load(self._workspace, self._run)
        if outcome and outcome.has_failed and outcome.is_final:
            raise RepeatedError(outcome)

    def _check(self) -> None:
        from pipelines.kubeflow import readiness, ui

        # Before the store is opened, which may be what fails.
        volumes.check_sqlite(self._workspace)
        History(self._workspace)
        readiness.check(self._plan().recipe, self._workspace, self._run)
        log.info("The workspace, the data and the backbone are all within reach.")
        ui.write_outputs(self.given, {"id": self._run})

    def _tune(self) -> None:
        from pipelines.kubeflow import ui

        plan = self._plan(self.compiled.settings.pod("trainer").gpus)
        result, lines = self.tune(plan, self._workspace)
        for line in lines:
            log.info("%s", line)
        table = printable.joined(lines)
        outcomes.save(self._workspace, self._run, Outcome(status=0, message=table, result=result))
        ui.write_tuning(self.given, table, files.read(result["plot"]))

    def _stage(self) -> None:
        from pipelines.kubeflow import ui
        from pipelines.launcher import Launcher

        stage, settings, accept = self.name, self.compiled.settings, self._parameters["accept"]
        recipe = self._plan(0 if self._is_launcher else settings.pod(stage).gpus).recipe
        result = RunResult(self._workspace, self._run)
        launcher = Launcher(recipe, result, self.observer, accept=accept)
        launcher.launch(stage, before=lambda: self._train_on_workers(result))
        conditions = {}
        if stage == DATA_STAGES[-1]:
            due = launcher.gpu_stages_with_work()
            conditions = {condition: name in due for name, condition in GPU_STAGES.items()}
        if stage == STAGES[-1]:
            conditions = self._conclude(result)
        ui.write_outputs(self.given, conditions, result)

    def _conclude(self, result: RunResult) -> dict[str, bool]:
        """Records the verdict, and returns the Pusher's parameters."""
        message = printable.joined(self.verdict(result))
        outcome = Outcome(status=result.exit_status, message=message, result=result.as_json())
        outcomes.save(self._workspace, self._run, outcome)
        # A schedule keeps its pipeline, so that may be from before there was a task for refusals.
        has_task = REFUSED in self.given["outputs"].get("parameters", {})
        if outcome.has_failed and not (has_task and outcome.status == NOT_BLESSED):
            raise RepeatedError(outcome)
        for line in outcome.lines:
            log.info("%s", line)
        return {REFUSED: outcome.has_failed} if has_task else {}

    def _train_on_workers(self, result: RunResult) -> None:
        """Trains on several pods, if asked. The Trainer then exports their checkpoint."""
        from pipelines.kubeflow import workers

        # A head on embeddings is quicker to fit here than a Job is to start.
        if not self._is_launcher or self.name in result.stages or "embedder" in result.stages:
            return
        examples = result.output("transform", "transformed_examples")
        given = {"inputs": {"parameterValues": self._parameters | {"examples": examples}}}
        command = ["cropline", "task", "worker", self.compiled.argument, literal(json.dumps(given))]
        workers.train(self.compiled.settings, self._run, command, self._repeat_a_failure)

    def _work(self) -> None:
        from components.core.artifacts.transformed import Transformed
        from components.trainer.jobs import open_job

        recipe = self._plan(self.compiled.settings.pod("trainer").gpus).recipe
        examples = self._parameters["examples"]
        recipe = self._workspace.pinned(recipe, Transformed.load(examples).kind)
        open_job(examples, recipe.training, recipe.running(), self._workspace.folder).train()
