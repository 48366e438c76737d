"""The Pusher's interface, which is TFX's own."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.proto import pusher_pb2
from tfx.types import standard_artifacts, standard_component_specs

from components.pusher import serving
from components.pusher.executor import Executor
from components.stage.component import StageDriver


class Driver(StageDriver):
    def is_usable(self, artifact: Any) -> bool:
        """A push whose version has been deleted or damaged is done again."""
        properties = artifact.custom_properties
        pushed = "pushed_destination" in properties
        intact = not pushed or serving.id_of(properties["pushed_destination"].string_value)
        return super().is_usable(artifact) and bool(intact)


class Pusher(base_component.BaseComponent):
    """Publishes a blessed model under `serving`. TFX's own is neither atomic nor idempotent."""

    SPEC_CLASS = standard_component_specs.PusherSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self, model: types.BaseChannel, model_blessing: types.BaseChannel, serving: str = "serving"
    ) -> None:
        spec = self.SPEC_CLASS(
            model=model,
            model_blessing=model_blessing,
            push_destination=pusher_pb2.PushDestination(filesystem={"base_directory": serving}),
            pushed_model=types.Channel(type=standard_artifacts.PushedModel),
        )
        super().__init__(spec)
