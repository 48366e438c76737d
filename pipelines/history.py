"""Reads the past runs from ML Metadata."""

import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from google.protobuf import json_format
from ml_metadata import MetadataStore, errors
from ml_metadata.proto import metadata_store_pb2

from components.core.artifacts import manifest
from components.core.errors import CroplineError, InputError
from components.core.progress import log
from components.core.recipe.cluster import PASSWORDS
from components.core.stage.metadata import from_json, properties_of, to_json
from components.core.stages import STAGES
from components.core.storage import files, text
from pipelines.workspace import METADATA, PIPELINE_ROOT, Workspace

_STATES = {
    metadata_store_pb2.Execution.COMPLETE: "ran",
    metadata_store_pb2.Execution.CACHED: "cached",
    metadata_store_pb2.Execution.FAILED: "failed",
}
# The ids of the runs that prepare examples for `tune` begin with this. They aren't listed.
TRIAL = "trial-"
_PARAMETERS = ("settings", "runtime")  # Of every stage.
_NOTE = "cropline_note"  # A property of a run's context. `unchanged.py` writes and reads it.
# ML Metadata's own message for this is empty.
_MYSQL_8 = " On MySQL 8, the user must be identified with mysql_native_password."


def connection(workspace: Workspace) -> Any:
    """Returns the store's connection config. The password comes from the environment."""
    config = metadata_store_pb2.ConnectionConfig()
    if not workspace.mark.metadata:
        config.sqlite.filename_uri = workspace.path(METADATA)
        config.sqlite.connection_mode = config.sqlite.READWRITE_OPENCREATE
    for engine, settings in workspace.mark.metadata.items():
        if engine == "postgresql":
            settings = settings | {"port": str(settings.get("port", 5432))}
        try:
            json_format.ParseDict({engine: settings}, config)
        except json_format.ParseError as error:
            raise InputError(f"metadata.{engine} isn't as ML Metadata wants it: {error}") from None
    return config


def _is_damaged(path: str) -> bool:
    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        # Any other failure, such as that of a busy or read-only file, is ML Metadata's to tell.
        return error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def _check_sqlite(workspace: Workspace) -> None:
    """ML Metadata would meet the damage in any later query, and print only that query."""
    text.require_utf8(workspace.folder, "--workspace")
    info = files.info(path := workspace.path(METADATA))
    if info is None or not info.size:
        if files.names(workspace.path(PIPELINE_ROOT)):
            log.warning("%s is gone or empty, so the list of runs starts anew.", path)
    elif _is_damaged(path):
        raise CroplineError(
            f"{path} is damaged. Restore it from a backup, or delete it. Without it, the list of "
            "runs is lost and each stage runs once more. The models, splits and corrections stay."
        )


@dataclass(frozen=True)
class Step:
    """The execution of one stage in one run."""

    execution: Any
    artifacts: dict[str, Any]
    outputs: dict[str, str]  # Each artifact's folder.

    @property
    def state(self) -> str:
        return _STATES.get(self.execution.last_known_state, "unfinished")

    @property
    def is_done(self) -> bool:
        return self.state in ("ran", "cached")

    @property
    def is_live(self) -> bool:
        """Whether no output has been marked as deleted."""
        return all(artifact.state == artifact.LIVE for artifact in self.artifacts.values())

    @property
    def seconds(self) -> float:
        times = self.execution
        return float(times.last_update_time_since_epoch - times.create_time_since_epoch) / 1000

    def fact(self, output: str, name: str) -> Any:
        """Returns a property of an output, which outlasts the output's files."""
        return properties_of(self.artifacts[output]).get(name) if output in self.artifacts else None


@dataclass(frozen=True)
class Run:
    id: str
    started: datetime
    steps: dict[str, Step]  # The stages that have begun, in their order.

    def fact(self, stage: str, output: str, name: str) -> Any:
        return self.steps[stage].fact(output, name) if stage in self.steps else None

    def given(self, stage: str, name: str) -> Any:
        """Returns one of a stage's `runtime` values."""
        parameters = properties_of(self.steps[stage].execution) if stage in self.steps else {}
        return (from_json(parameters.get("runtime")) or {}).get(name)

    def kept(self, stage: str, output: str, file: str) -> str | None:
        """Returns an output's folder if it has this file: the run may be unfinished, or pruned."""
        folder = self.steps[stage].outputs.get(output) if stage in self.steps else None
        return folder if folder and files.info(files.join(folder, file)) else None

    @property
    def examples(self) -> str | None:
        return self.kept("example_gen", "examples", manifest.FILE)


class History:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        if not workspace.mark.metadata:
            _check_sqlite(workspace)
        try:
            self._store = MetadataStore(connection(workspace))
        except (RuntimeError, errors.StatusError) as error:
            advice = "".join(
                f" Check metadata.{engine}, and the password in {PASSWORDS[engine]}."
                + _MYSQL_8 * (engine == "mysql")
                + " To run a cluster's recipe on your own machine, add --set metadata=null."
                for engine in workspace.mark.metadata
            )
            raise CroplineError(
                f"The metadata store, {workspace.mark.store}, can't be opened: "
                f"{' '.join(str(error).split())}{advice}"
            ) from error

    def runs(self) -> list[str]:
        """Returns the runs' ids, newest first."""
        return [run.name for run in self._run_contexts() if not run.name.startswith(TRIAL)]

    def run(self, name: str) -> Run:
        """Returns a run. One that the store doesn't know has no steps."""
        context = self._context("pipeline_run", name)
        milliseconds = context.create_time_since_epoch if context else 0
        # TFX names a node's context <pipeline>.<stage>.
        steps = {
            self._context_name("node", execution).rpartition(".")[2]: self._step(execution)
            for execution in self._executions(context)
        }
        in_order = {stage: steps[stage] for stage in STAGES if stage in steps}
        return Run(name, datetime.fromtimestamp(milliseconds / 1000, UTC), in_order)

    def newest(self, stage: str, finished: bool = True) -> Run | None:
        """Returns the newest run that has finished a stage, or that has begun it."""
        done = (e for e in self._of_stage(stage) if not finished or Step(e, {}, {}).is_done)
        runs = (self._context_name("pipeline_run", e) for e in sorted(done, key=lambda e: -e.id))
        return next((self.run(name) for name in runs if not name.startswith(TRIAL)), None)

    def execution_ids(self, stage: str) -> set[str]:
        """Returns the ids of a stage's executions, by which TFX names its artifacts' folders."""
        return {str(execution.id) for execution in self._of_stage(stage)}

    def interrupted(self, stage: str = "trainer") -> Run | None:
        """Returns the newest run that has begun a stage, if that stage didn't finish."""
        run = self.newest(stage, finished=False)
        return run if run and not run.steps[stage].is_done else None

    def retire(self, folders: Iterable[str]) -> None:
        """Marks the artifacts in these folders as deleted."""
        gone = set(folders)
        pipeline = self._context("pipeline", self._workspace.mark.pipeline)
        known = self._store.get_artifacts_by_context(pipeline.id) if pipeline else []
        retired = [artifact for artifact in known if self._workspace.path(artifact.uri) in gone]
        for artifact in retired:
            artifact.state = artifact.DELETED
        self._store.put_artifacts(retired)

    def newest_note(self) -> tuple[str, str] | None:
        """Returns the id and the note of the very newest run, if it has left one."""
        newest = next(iter(self._run_contexts()), None)
        note = from_json(properties_of(newest).get(_NOTE)) if newest else None
        return (newest.name, note) if newest and note else None

    def leave_note(self, run: str, note: str) -> None:
        context = self._context("pipeline_run", run)
        context.custom_properties[_NOTE].string_value = to_json(note)
        self._store.put_contexts([context])

    def repeat(self, run: Run, name: str) -> Run:
        """Records a new run that takes each of this one's stages from the cache, as TFX would."""
        store, earlier = self._store, self._context("pipeline_run", run.id)
        context = metadata_store_pb2.Context(type_id=earlier.type_id, name=name)
        [context.id] = store.put_contexts([context])
        pipeline = self._context("pipeline", self._workspace.mark.pipeline)
        store.put_parent_contexts(
            [metadata_store_pb2.ParentContext(child_id=context.id, parent_id=pipeline.id)]
        )
        for done in (step.execution for step in run.steps.values()):
            cached = metadata_store_pb2.Execution(
                type_id=done.type_id,
                name=str(uuid.uuid4()),
                last_known_state=done.CACHED,
                custom_properties={key: done.custom_properties[key] for key in _PARAMETERS},
            )
            events = store.get_events_by_execution_ids([done.id])
            for event in events:
                event.ClearField("execution_id")
                event.ClearField("milliseconds_since_epoch")
            others = [c for c in store.get_contexts_by_execution(done.id) if c.id != earlier.id]
            store.put_execution(cached, [(None, event) for event in events], [context, *others])
        return self.run(name)

    def _run_contexts(self) -> list[Any]:
        pipeline = self._context("pipeline", self._workspace.mark.pipeline)
        runs = self._store.get_children_contexts_by_context(pipeline.id) if pipeline else []
        return sorted(runs, key=lambda context: -context.id)

    def _context(self, kind: str, name: str) -> Any:
        return self._store.get_context_by_type_and_name(kind, name)

    def _context_name(self, kind: str, execution: Any) -> str:
        type_id = self._store.get_context_type(kind).id
        contexts = self._store.get_contexts_by_execution(execution.id)
        return next(str(context.name) for context in contexts if context.type_id == type_id)

    def _executions(self, context: Any) -> list[Any]:
        return list(self._store.get_executions_by_context(context.id)) if context else []

    def _of_stage(self, stage: str) -> list[Any]:
        return self._executions(self._context("node", f"{self._workspace.mark.pipeline}.{stage}"))

    def _step(self, execution: Any) -> Step:
        artifacts = {
            event.path.steps[0].key: self._store.get_artifacts_by_id([event.artifact_id])[0]
            for event in self._store.get_events_by_execution_ids([execution.id])
            if event.type == event.OUTPUT
        }
        folders = {name: self._workspace.path(each.uri) for name, each in artifacts.items()}
        return Step(execution, artifacts, folders)


def transformed_examples(workspace: Workspace) -> str:
    """Returns the folder of the transformed examples that the newest run used."""
    if workspace.exists and (run := History(workspace).newest("transform")):
        return run.steps["transform"].outputs["transformed_examples"]
    raise InputError(
        f"The workspace {workspace.folder} has no transformed examples. Make them with "
        "`cropline run TARGET --until transform`."
    )
