"""Frees a workspace of what no run and no kept model needs.

People keep files of their own in a workspace too. So a file goes only if its name, a seal or the
metadata shows that cropline wrote it, and a folder only if that holds for all its files.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from components.core.artifacts import embeddings, summary
from components.core.artifacts.embeddings import Embeddings
from components.core.artifacts.findings import REPORTS
from components.core.errors import some
from components.core.progress import log
from components.core.registry import serving
from components.core.report import status
from components.core.stage import sealing
from components.core.stages import STAGES
from components.core.storage import files
from pipelines.history import History, Run
from pipelines.lock import locked
from pipelines.workspace import LOGS, OUTCOMES, PIPELINE_ROOT, Workspace

_NEWEST_NOTES = 20  # Logs, outcomes and reports of stopped runs.
_KEY = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}")  # Of checkpoints, and of embeddings.
_TIME = r"\d{8}-\d{6}"
_RUN = rf"{_TIME}\.\d{{6}}|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{4}}[0-9a-f]{{8}}"  # Ours, or Kubeflow's.
_NOTES = {
    LOGS: rf"{_TIME}-[a-z]+-\d+\.log",
    REPORTS: rf"({_RUN}|evaluation-{_TIME}\.\d{{6}})\.html|tune-{_TIME}\.png",
    OUTCOMES: rf"({_RUN})\.(json|[a-z]+\.announced)",
}
_IN_CHECKPOINTS = (
    rf"{summary.EXPORTED}|(embeddings/|head/)?\d+-epochs/"
    r"(epoch-\d+-step-\d+\.npz|log\.csv|wandb-run\.txt|(tensorboard|wandb)/.+)"
)
_IN_EMBEDDINGS = r"[-\w.]+\.(tfrecord|tflite|json)"


def prune(
    workspace: Workspace, keep: int = 3, unfinished: bool = False, dry_run: bool = False
) -> dict[str, Any]:
    """`keep` is the number of newest versions. `unfinished` gives up interrupted trainings."""
    with locked(workspace, "prune"):
        history = History(workspace)
        versions = _kept_versions(workspace.serving, keep)
        runs = _needed_runs(history, workspace, unfinished)
        steps = [step for run in runs for step in run.steps.values()]
        # Of the other kept versions, only the reports stay.
        steps += filter(None, (history.run(v.release.run).steps.get("evaluator") for v in versions))
        needed = {folder for step in steps for folder in step.outputs.values()}
        old = (v.folder for v in serving.history(workspace.serving) if v not in versions)
        unused = (folder for folder in _artifacts(history, workspace) if folder not in needed)
        stores = _spare_embeddings(history, workspace, runs, unfinished)
        trainings = _spare_checkpoints(workspace, runs, unfinished)
        removed = {
            "versions": _without_others_files(old),
            "artifacts": _without_others_files(unused),
            "embeddings": _without_others_files(stores, _IN_EMBEDDINGS),
            "checkpoints": _without_others_files(trainings, _IN_CHECKPOINTS),
            "logs": list(_old_notes(workspace)),
        }
        paths = [path for group in removed.values() for path in group]
        freed = _bytes(paths)
        if not dry_run:
            for version in removed["versions"]:
                serving.remove(version)
            for path in [*paths, *(workspace.path(PIPELINE_ROOT, s, ".system") for s in STAGES)]:
                files.remove(path)
            # Last, since it needs space. After a kill, a stage still sees that its output is gone.
            history.retire(removed["artifacts"])
            if removed["versions"]:
                status.refresh(workspace.evaluations, workspace.serving)
    kept = sorted({version.number for version in versions})
    return {"removed": removed, "bytes": freed, "kept_versions": kept, "dry_run": dry_run}


def _kept_versions(folder: str, keep: int) -> list[serving.Version]:
    """Returns the newest versions, the gate's baselines, and those in cache keys."""
    if (newest := serving.newest(folder)) is None:
        return []
    in_keys = (
        serving.newest_other(folder, "id", newest.card.id),
        serving.newest_other(folder, "data", newest.card.data),
    )
    # The whole copy of a damaged model in service may be in a version that a rollback passed over.
    whole = (v for v in serving.history(folder) if v.card.id == newest.card.id and v.is_intact)
    return [
        *islice(whole, 1),
        *islice(serving.history(folder), keep),
        *serving.baselines(folder),
        *filter(None, in_keys),
    ]


def _needed_runs(history: History, workspace: Workspace, unfinished: bool) -> list[Run]:
    # The newest of each stage, since the latest run may have ended early.
    runs = [history.newest(stage) for stage in STAGES]
    if in_service := serving.newest(workspace.serving):
        runs.append(history.run(in_service.release.run))
    if not unfinished:
        runs.append(history.interrupted())
    return [run for run in runs if run]


def _without_others_files(folders: Iterable[str], pattern: str | None = None) -> list[str]:
    """Returns the folders whose files all fit the pattern or, without one, are in their seal."""
    ours = []
    for folder in folders:
        names = files.walk(folder, skip=lambda name: name.endswith((".partial", "__pycache__")))
        if pattern:
            others = [name for name in names if not re.fullmatch(pattern, name)]
        else:
            seal = sealing.SealedArtifact.at(folder)  # What a killed stage left has none.
            others = sorted(names.keys() - seal.sizes.keys() - {sealing.FILE}) if seal else []
        if others:
            log.info("%s stays, since cropline didn't write its %s.", folder, some(others))
        else:
            ours.append(folder)
    return ours


def _named_by_keys(folder: str) -> list[str]:
    return [files.join(folder, name) for name in files.names(folder) if _KEY.fullmatch(name)]


def _artifacts(history: History, workspace: Workspace) -> Iterator[str]:
    """Lists the artifacts' folders. Of a killed stage, ML Metadata knows only the execution."""
    for stage in STAGES:
        executions, root = history.execution_ids(stage), workspace.path(PIPELINE_ROOT, stage)
        for output in (files.join(root, name) for name in files.names(root) if name[0] != "."):
            for name in filter(str.isdigit, files.names(output)):
                if name in executions or sealing.SealedArtifact.at(files.join(output, name)):
                    yield files.join(output, name)


def _spare_checkpoints(workspace: Workspace, runs: list[Run], unfinished: bool) -> Iterator[str]:
    """Yields the checkpoints that no kept model and no interrupted training needs."""
    kept = (run.kept("trainer", "model_run", summary.TrainingSummary.FILE) for run in runs)
    needed = {summary.TrainingSummary.load(folder).checkpoints for folder in kept if folder}
    for folder in _named_by_keys(workspace.path(summary.CHECKPOINTS)):
        is_spare = unfinished or files.info(files.join(folder, summary.EXPORTED))
        if is_spare and folder.rpartition("/")[2] not in needed:
            yield folder


def _spare_embeddings(
    history: History, workspace: Workspace, runs: list[Run], unfinished: bool
) -> Iterator[str]:
    """Yields the stores of the backbones that no kept run uses, unless one is half filled."""
    if not unfinished and history.interrupted("embedder"):
        return
    kept = (run.kept("embedder", "embeddings", Embeddings.FILE) for run in runs)
    needed = {Embeddings.load(folder).backbone for folder in kept if folder}
    stores = filter(files.is_folder, _named_by_keys(workspace.path(embeddings.STORE)))
    yield from (folder for folder in stores if folder.rpartition("/")[2] not in needed)


def _old_notes(workspace: Workspace) -> Iterator[str]:
    for folder, pattern in _NOTES.items():
        names = files.names(workspace.path(folder))
        paths = (workspace.path(folder, name) for name in names if re.fullmatch(pattern, name))
        times = {path: info.modified_ns for path in paths if (info := files.info(path))}
        yield from sorted(times, key=lambda path: -times[path])[_NEWEST_NOTES:]


def _bytes(paths: list[str]) -> int:
    """Returns the bytes that removing the paths frees. A file with another link frees none."""
    names = [files.join(path, name) for path in paths for name in files.walk(path)] + paths
    sizes = {name: info.size for name in names if (info := files.info(name))}
    if any(map(files.is_url, paths)):
        return sum(sizes.values())
    links = Counter((s.st_ino, s.st_nlink, s.st_size) for s in map(os.stat, sizes))
    return sum(size for (_, all_links, size), gone in links.items() if gone == all_links)
