"""Transform's interface."""

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.types.standard_artifacts import Examples

from components.core.recipe.schema import Beam, TransformSettings
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
)
from components.transform import transformation
from components.transform.executor import Executor


class Driver(StageDriver):
    CODE_VERSION = transformation.CODE_VERSION


class Transform(StageComponent):
    """Makes `transformed_examples` of ExampleGen's `examples`: one per box, or per image.

    It is not tf.Transform, which can't make several examples of one.
    """

    INPUTS = {"examples": Examples}
    OUTPUTS = {"transformed_examples": Examples}
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self, examples: types.BaseChannel, cutting: TransformSettings, *, beam: Beam | None = None
    ) -> None:
        super().__init__(as_json(cutting=cutting), as_json(beam=beam), examples=examples)


def node(run: RunSettings, channels: Channels) -> Transform:
    return Transform(channels["examples"], run.recipe.cutting, beam=run.recipe.beam)
