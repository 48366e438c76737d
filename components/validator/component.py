"""The Validator's interface."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components import files
from components.pusher import serving
from components.recipe.data import Audit
from components.recipe.outputs import Tasks
from components.stage.component import PARAMETERS, StageDriver, as_json, runtime_of
from components.validator.executor import DataAudit, Executor


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}
    OUTPUTS = {"audit": ChannelParameter(type=DataAudit)}


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        """The newest pushed model of other data. Pushing a model of this data changes nothing."""
        digest = info.input_dict["examples"][0].get_string_custom_property("digest")
        folder = files.join(runtime_of(info.pipeline_node)["workspace"], serving.FOLDER)
        other = serving.newest_unlike(folder, "data", digest)
        return other.mark if other else ""


class Validator(base_component.BaseComponent):
    """Audits ExampleGen's `examples`, and fails where they are past a limit.

    It compares them with what the model in service in `workspace` saw. `accept` is a reason to take
    a change that is past a limit. The text of the `recipe` is for the report of a failure.
    """

    SPEC_CLASS = Spec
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
        spec = Spec(
            settings=as_json(audit=limits, tasks=tasks or Tasks()),
            runtime=as_json(workspace=workspace, accept=accept, recipe=recipe),
            examples=examples,
            audit=types.Channel(type=DataAudit),
        )
        super().__init__(spec)
