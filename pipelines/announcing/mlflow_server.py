"""Sends runs and models to an MLflow server. Each step can be repeated without a second copy."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any

from components.core.progress import log
from components.core.recipe.announcing import Mlflow
from components.core.registry.serving import Version
from components.core.storage import files
from pipelines import comparing, runs
from pipelines.history import Run
from pipelines.workspace import Workspace

ALIAS = "champion"
_LOADER = "cropline.mlflow_model"
_MOST_VALUE_CHARACTERS = 6000
_STATUSES = {"failed": "FAILED", "unfinished": "KILLED"}  # By the state of a run's stage.
# The client takes these only from the environment, where the user's own values stay.
_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # By default it tries a dead server for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # It would upload the working directory's project files.
}


@contextmanager
def connected(settings: Mlflow) -> Iterator["Server"]:
    with ExitStack() as undo:
        for name in _VARIABLES.keys() - os.environ.keys():
            os.environ[name] = _VARIABLES[name]
            undo.callback(os.environ.pop, name)
        yield Server(settings)


class Server:
    def __init__(self, settings: Mlflow) -> None:
        from mlflow import MlflowClient

        self._client = client = MlflowClient(settings.uri, settings.uri)
        self._model, name = settings.model, settings.experiment or settings.model
        known = client.get_experiment_by_name(name)
        self._experiment = known.experiment_id if known else client.create_experiment(name)

    def record(self, workspace: Workspace, run: Run) -> None:
        """Sends a run's settings, metrics, verdict and report."""
        from mlflow.entities import Metric, Param, RunTag

        row, run_id = runs.row_of(workspace, run), self._run_info(run).run_id
        seconds = run.started.timestamp() + sum(step.seconds for step in run.steps.values())
        ended = int(1000 * seconds)
        settings = _named(comparing.settings_of(row["recipe"]) or {})
        tags = {f"cropline.{key}": row[key] for key in ("verdict", "model", "version", "accepted")}
        tags["cropline.refusals"] = "\n".join(row["refusals"])
        self._client.log_batch(
            run_id,
            [Metric(key, value, ended, 0) for key, value in _named(row["metrics"]).items()],
            [Param(key, _brief(value)) for key, value in settings.items()],
            [RunTag(key, _brief(value)) for key, value in tags.items() if value],
            synchronous=True,
        )
        if row["report"]:
            with tempfile.TemporaryDirectory() as folder:
                files.copy(row["report"], report := files.join(folder, "report.html"))
                self._client.log_artifact(run_id, report)
        states = (step.state for step in run.steps.values() if not step.is_done)
        self._client.set_terminated(run_id, _STATUSES.get(next(states, ""), "FINISHED"), ended)

    def register(self, version: Version, run: Run) -> str:
        """Returns MLflow's number for a model, which it registers unless it has it."""
        from mlflow import pyfunc

        client, named = self._client, f"name = '{self._model}'"
        query = f"{named} AND tags.`cropline.model` = '{version.card.id}'"
        if known := client.search_model_versions(query):
            return str(known[0].version)
        if not client.search_registered_models(named):
            client.create_registered_model(self._model)
        info = self._run_info(run)
        with tempfile.TemporaryDirectory() as folder, files.on_disk(version.folder) as local:
            pyfunc.save_model(
                model := files.join(folder, "model"),
                loader_module=_LOADER,
                data_path=local,
                pip_requirements=[f"cropline=={metadata.version('cropline')}"],
            )
            client.log_artifacts(info.run_id, model, "model")
        tags = {"cropline.model": version.card.id, "cropline.version": version.number}
        source = f"{info.artifact_uri}/model"
        made = client.create_model_version(
            self._model, source, info.run_id, tags, await_creation_for=0
        )
        return str(made.version)

    def give_alias(self, number: str) -> None:
        self._client.set_registered_model_alias(self._model, ALIAS, number)
        log.info("In MLflow, %s@%s is now its version %s.", self._model, ALIAS, number)

    def _run_info(self, run: Run) -> Any:
        query = f"tags.`cropline.run` = '{run.id}'"
        if known := self._client.search_runs([self._experiment], query):
            return known[0].info
        started, tags = int(1000 * run.started.timestamp()), {"cropline.run": run.id}
        return self._client.create_run(self._experiment, started, tags, run.id).info


def _named(values: dict[str, Any]) -> dict[str, Any]:
    """A key may hold a class's name, and MLflow allows only some characters."""
    return {re.sub(r"[^-\w. ]|^\.", "_", key)[:250]: value for key, value in values.items()}


def _brief(value: object) -> str:
    return str(value)[:_MOST_VALUE_CHARACTERS]
