"""Brings MLflow up to date with the workspace's runs and versions.

Nothing is queued. The workspace notes what the server has, and each call sends the rest, so an
outage, a killed run and a first use are all the same case.
"""

from itertools import takewhile

from pydantic import BaseModel

from components.core.errors import CroplineError
from components.core.progress import log
from components.core.recipe.announcing import Mlflow
from components.core.registry import serving
from components.core.storage import files
from pipelines.history import History, Run
from pipelines.lock import Lease, locked
from pipelines.workspace import MLFLOW, Workspace


class _Sent(BaseModel):
    settings: Mlflow  # A rollback has no recipe, so it finds the server here.
    run: str = ""  # The newest that has been dealt with.
    models: set[str] = set()  # The ids of those that are registered.
    alias: str = ""  # The id of the one that has the alias.


def after_run(workspace: Workspace, settings: Mlflow, lease: Lease | None = None) -> None:
    """Turns any failure into a warning.

    A Kubeflow run gives its `lease`. It may be retried, which it can't after another holder.
    """
    try:
        # While it is held, an unfinished run is one that was killed, and no version goes meanwhile.
        with lease.held() if lease else locked(workspace, "run"):
            _catch_up(workspace, settings, lease.run if lease else None)
    except Exception as error:
        message = "MLflow at %s isn't up to date, and the next run will catch up: %s"
        log.warning(message, settings.uri, _cause(error))


def after_rollback(workspace: Workspace) -> None:
    if sent := _load(workspace):
        after_run(workspace, sent.settings)


def _catch_up(workspace: Workspace, settings: Mlflow, retried: str | None) -> None:
    sent = _load(workspace)
    if sent is None or sent.settings != settings:
        _save(workspace, sent := _Sent(settings=settings))
    history = History(workspace)
    names = list(takewhile(lambda name: name != sent.run, history.runs()))
    if retried == sent.run:  # It was sent as it failed.
        names.append(retried)
    runs = [run for run in map(history.run, reversed(names)) if not _is_unchanged(run)]
    versions = list(serving.history(workspace.serving))
    new = [v for v in reversed(versions) if v.card.id not in sent.models and v.is_intact]
    in_service = [v for v in versions[:1] if v.card.id != sent.alias and v.is_intact]
    if runs or new or in_service:
        from pipelines.announcing import mlflow_server

        with mlflow_server.connected(settings) as server:
            # The models come first, since clients depend on the alias.
            for version in new:
                server.register(version, history.run(version.release.run))
                sent.models.add(version.card.id)
                _save(workspace, sent)
            for version in in_service:
                sent.alias = ""  # The server may move it, and its answer be lost.
                _save(workspace, sent)
                server.give_alias(server.register(version, history.run(version.release.run)))
                sent.alias = version.card.id
                _save(workspace, sent)
            for run in runs:
                server.record(workspace, run)
                sent.run = run.id
                _save(workspace, sent)
    if names:
        _save(workspace, sent.model_copy(update={"run": names[0]}))


def _cause(error: BaseException) -> str:
    """The client wraps a socket's error in several of its own, and each repeats the last."""
    while not isinstance(error, CroplineError) and error.__context__:
        error = error.__context__
    return " ".join(str(error).split())[:300] or type(error).__name__


def _is_unchanged(run: Run) -> bool:
    return all(step.state == "cached" for step in run.steps.values())


def _load(workspace: Workspace) -> _Sent | None:
    """A damaged note costs only time, since the server takes nothing twice."""
    try:
        return _Sent.model_validate_json(files.read(workspace.path(MLFLOW)))
    except (FileNotFoundError, ValueError):
        return None


def _save(workspace: Workspace, sent: _Sent) -> None:
    files.write(workspace.path(MLFLOW), sent.model_dump_json(indent=1).encode())
