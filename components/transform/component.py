"""Transform's interface."""

from tfx import types
from tfx.types.standard_artifacts import Examples

from components.core.recipe.schema import Beam, TransformSettings
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.transform import images
from components.transform.executor import transform


class Driver(StageDriver):
    CODE_VERSION = images.CODE_VERSION


class Transform(StageComponent):
    """Makes `transformed_examples` of ExampleGen's `examples`: one per box, or per image.

    It is not tf.Transform, which can't make several examples of one.
    """

    INPUTS = {"examples": Examples}
    OUTPUTS = {"transformed_examples": Examples}
    DRIVER_CLASS = Driver

    def __init__(
        self, examples: types.BaseChannel, cutting: TransformSettings, *, beam: Beam | None = None
    ) -> None:
        super().__init__(
            transform,
            inputs={"examples": examples},
            settings={"settings": cutting},
            runtime={"beam": beam},
        )


def node(run: RunSettings, channels: Channels) -> Transform:
    return Transform(channels["examples"], run.recipe.cutting, beam=run.recipe.beam)
