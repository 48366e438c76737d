"""Transform's interface."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components.recipe.schema import Beam, Cutting
from components.stage.component import PARAMETERS, StageDriver, as_json
from components.transform import transformation
from components.transform.executor import Executor


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}
    OUTPUTS = {"transformed_examples": ChannelParameter(type=standard_artifacts.Examples)}


class Driver(StageDriver):
    CODE_VERSION = transformation.CODE_VERSION


class Transform(base_component.BaseComponent):
    """Makes `transformed_examples` of ExampleGen's `examples`: one per box, or per image.

    It is not tf.Transform, which can't make several examples of one.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self, examples: types.BaseChannel, cutting: Cutting, *, beam: Beam | None = None
    ) -> None:
        spec = Spec(
            settings=as_json(cutting=cutting),
            runtime=as_json(beam=beam),
            examples=examples,
            transformed_examples=types.Channel(type=standard_artifacts.Examples),
        )
        super().__init__(spec)
