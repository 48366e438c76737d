"""Reads what the stages did from ML Metadata, the only ledger of runs."""

from typing import Any, NamedTuple

from ml_metadata import MetadataStore
from ml_metadata.proto import metadata_store_pb2

from components import files
from components.errors import InputError
from pipelines.stages import PIPELINE
from pipelines.workspace import METADATA, Workspace

_STATES = {
    metadata_store_pb2.Execution.COMPLETE: "ran",
    metadata_store_pb2.Execution.CACHED: "cached",
}


class Outcome(NamedTuple):
    state: str  # ran, cached or unfinished.
    outputs: dict[str, str]  # Each artifact's folder.


class History:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store: Any = None
        if files.info(workspace.path(METADATA)):
            config = metadata_store_pb2.ConnectionConfig()
            config.sqlite.filename_uri = workspace.path(METADATA)
            config.sqlite.connection_mode = config.sqlite.READWRITE
            self._store = MetadataStore(config)

    def outcome(self, run: str, stage: str) -> Outcome:
        execution = self._execution(run, stage)
        if execution is None or execution.last_known_state not in _STATES:
            return Outcome("unfinished", {})
        folders = {
            name: self._workspace.path(a.uri) for name, a in self._outputs(execution).items()
        }
        return Outcome(_STATES[execution.last_known_state], folders)

    def transformed_examples(self) -> str:
        """The folder of those that the newest run used."""
        for execution in self._executions("transform"):
            if execution.last_known_state in _STATES:
                return self._workspace.path(self._outputs(execution)["transformed_examples"].uri)
        raise InputError(
            f"The workspace {self._workspace.folder} has no transformed examples. Make them with "
            "`cropline run TARGET --until transform`."
        )

    def interrupted_data(self) -> str | None:
        """The fingerprint of the data of the newest training, if that didn't finish."""
        newest = next(iter(self._executions("trainer")), None)
        if newest is None or newest.last_known_state in _STATES:
            return None
        contexts = self._store.get_contexts_by_execution(newest.id)
        run_type = self._store.get_context_type("pipeline_run").id
        run = next(context.name for context in contexts if context.type_id == run_type)
        examples = self._outputs(self._execution(run, "example_gen"))["examples"]
        return str(examples.custom_properties["fingerprint"].string_value)

    def _in_context(self, kind: str, name: str) -> list[Any]:
        context = self._store and self._store.get_context_by_type_and_name(kind, name)
        return list(self._store.get_executions_by_context(context.id)) if context else []

    def _executions(self, stage: str) -> list[Any]:
        """Newest first."""
        return sorted(self._in_context("node", f"{PIPELINE}.{stage}"), key=lambda e: -e.id)

    def _execution(self, run: str, stage: str) -> Any:
        for execution in self._in_context("pipeline_run", run):
            contexts = self._store.get_contexts_by_execution(execution.id)
            if any(context.name == f"{PIPELINE}.{stage}" for context in contexts):
                return execution
        return None

    def _outputs(self, execution: Any) -> dict[str, Any]:
        events = self._store.get_events_by_execution_ids([execution.id])
        return {
            event.path.steps[0].key: self._store.get_artifacts_by_id([event.artifact_id])[0]
            for event in events
            if event.type == event.OUTPUT
        }
