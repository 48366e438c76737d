"""Reads what the stages did from ML Metadata, the only ledger of runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from google.protobuf import json_format
from ml_metadata import MetadataStore, errors
from ml_metadata.proto import metadata_store_pb2

from components.errors import CroplineError, InputError
from components.recipe.cluster import PASSWORDS
from components.stage import ledger
from pipelines.stages import STAGES
from pipelines.workspace import METADATA, Workspace

_STATES = {
    metadata_store_pb2.Execution.COMPLETE: "ran",
    metadata_store_pb2.Execution.CACHED: "cached",
    metadata_store_pb2.Execution.FAILED: "failed",
}


def connection(workspace: Workspace) -> Any:
    """It holds no password: the database's client library reads that from the environment."""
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


def _value(holder: Any, name: str) -> Any:
    if name not in holder.custom_properties:
        return None
    value = holder.custom_properties[name]
    return getattr(value, value.WhichOneof("value"))


@dataclass(frozen=True)
class Step:
    """A stage in one run."""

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
    def seconds(self) -> float:
        found = self.execution
        return float(found.last_update_time_since_epoch - found.create_time_since_epoch) / 1000

    def parameter(self, name: str) -> dict[str, Any]:
        return dict(ledger.loads(_value(self.execution, name)) or {})

    def fact(self, output: str, name: str) -> Any:
        """A property of an output, which outlasts its files."""
        return _value(self.artifacts[output], name) if output in self.artifacts else None


class History:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        try:
            self._store = MetadataStore(connection(workspace))
        except (RuntimeError, errors.StatusError) as error:
            advice = "".join(
                f"\nCheck metadata.{engine}, and the password in {PASSWORDS[engine]}."
                for engine in workspace.mark.metadata
            )
            raise CroplineError(
                f"The metadata store, {workspace.mark.store}, can't be opened: "
                f"{' '.join(str(error).split())}{advice}"
            ) from error

    def runs(self) -> dict[str, datetime]:
        """When each began, newest first."""
        pipeline = self._context("pipeline", self._workspace.mark.pipeline)
        found = self._store.get_children_contexts_by_context(pipeline.id) if pipeline else []
        return {
            context.name: datetime.fromtimestamp(context.create_time_since_epoch / 1000, UTC)
            for context in sorted(found, key=lambda context: -context.id)
        }

    def steps(self, run: str) -> dict[str, Step]:
        """By stage, those that have begun."""
        executions = self._executions("pipeline_run", run)
        kinds = self._store.get_execution_types_by_id([e.type_id for e in executions])
        # A type is named as its class: components.<stage>.component.<Class>.
        stages = {kind.id: kind.name.split(".")[1] for kind in kinds}
        found = {stages[execution.type_id]: self._step(execution) for execution in executions}
        return {stage: found[stage] for stage in STAGES if stage in found}

    def newest(self, stage: str, finished: bool = True) -> str | None:
        """The newest run that has finished a stage, or that has begun it."""
        executions = self._executions("node", f"{self._workspace.mark.pipeline}.{stage}")
        done = (e for e in executions if not finished or Step(e, {}, {}).is_done)
        if (execution := max(done, key=lambda e: e.id, default=None)) is None:
            return None
        kind = self._store.get_context_type("pipeline_run").id
        contexts = self._store.get_contexts_by_execution(execution.id)
        return next(str(context.name) for context in contexts if context.type_id == kind)

    def interrupted(self) -> dict[str, Step] | None:
        """The run of the newest training, if that didn't finish."""
        run = self.newest("trainer", finished=False)
        return steps if run and not (steps := self.steps(run))["trainer"].is_done else None

    def retire(self, folders: Iterable[str]) -> None:
        """Marks the artifacts in these folders as deleted."""
        gone = set(folders)
        pipeline = self._context("pipeline", self._workspace.mark.pipeline)
        found = self._store.get_artifacts_by_context(pipeline.id) if pipeline else []
        retired = [artifact for artifact in found if self._workspace.path(artifact.uri) in gone]
        for artifact in retired:
            artifact.state = artifact.DELETED
        self._store.put_artifacts(retired)

    def _context(self, kind: str, name: str) -> Any:
        return self._store.get_context_by_type_and_name(kind, name)

    def _executions(self, kind: str, name: str) -> list[Any]:
        context = self._context(kind, name)
        return list(self._store.get_executions_by_context(context.id)) if context else []

    def _step(self, execution: Any) -> Step:
        artifacts = {
            event.path.steps[0].key: self._store.get_artifacts_by_id([event.artifact_id])[0]
            for event in self._store.get_events_by_execution_ids([execution.id])
            if event.type == event.OUTPUT
        }
        folders = {name: self._workspace.path(found.uri) for name, found in artifacts.items()}
        return Step(execution, artifacts, folders)


def transformed_examples(workspace: Workspace) -> str:
    """The folder of those that the newest run used."""
    history = History(workspace) if workspace.exists else None
    if history and (run := history.newest("transform")):
        return history.steps(run)["transform"].outputs["transformed_examples"]
    raise InputError(
        f"The workspace {workspace.folder} has no transformed examples. Make them with "
        "`cropline run TARGET --until transform`."
    )
