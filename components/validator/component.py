"""The Validator's interface."""

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.types import DataAudit
from components.core.recipe.data import Audit
from components.core.recipe.loading import as_yaml
from components.core.recipe.outputs import Tasks
from components.core.registry import serving
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
    runtime_of,
)
from components.core.storage import files
from components.validator.executor import Executor


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        """Names the newest pushed model of other data, which is what drift is measured against."""
        digest = info.input_dict["examples"][0].get_string_custom_property("digest")
        folder = files.join(runtime_of(info.pipeline_node)["workspace"], serving.FOLDER)
        other = serving.newest_other(folder, "data", digest)
        return other.mark if other else ""


class Validator(StageComponent):
    """Audits ExampleGen's `examples`, and fails where they are past a limit.

    It compares them with what the model in service in `workspace` saw. `accept` is a reason to take
    a change that is past a limit. The text of the `recipe` is for the report of a failure.
    """

    INPUTS = {"examples": Examples}
    OUTPUTS = {"audit": DataAudit}
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        limits: Audit,
        tasks: Tasks | None = None,
        *,
        workspace: str = ".",
        accept: str = "",
        recipe: str = "",
    ) -> None:
        runtime = as_json(workspace=workspace, accept=accept, recipe=recipe)
        super().__init__(as_json(audit=limits, tasks=tasks or Tasks()), runtime, examples=examples)


def node(run: RunSettings, channels: Channels) -> Validator:
    limits, tasks, text = run.recipe.audit, run.recipe.tasks, as_yaml(run.recipe)
    if run.ignores_limits:
        limits = limits.model_copy(
            update={key: None for key, _ in limits if key.startswith("max_")}
        )
    return Validator(
        channels["examples"], limits, tasks, workspace=run.workspace, accept=run.accept, recipe=text
    )
