"""The Validator's interface."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components.recipe.data import Audit
from components.stage.component import PARAMETERS, StageDriver, as_json
from components.validator.executor import DataAudit, Executor


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}
    OUTPUTS = {"audit": ChannelParameter(type=DataAudit)}


class Validator(base_component.BaseComponent):
    """Audits ExampleGen's `examples`, and fails where they are past a limit.

    A failed stage's outputs are deleted, so its report then goes to `workspace`.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = StageDriver

    def __init__(self, examples: types.BaseChannel, limits: Audit, *, workspace: str = ".") -> None:
        spec = Spec(
            settings=as_json(audit=limits),
            runtime=as_json(workspace=workspace),
            examples=examples,
            audit=types.Channel(type=DataAudit),
        )
        super().__init__(spec)
