"""The Pusher's interface, which is TFX's own."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.proto import pusher_pb2
from tfx.types import standard_artifacts, standard_component_specs
from tfx.utils import path_utils

from components.core.artifacts.card import ModelCard
from components.core.registry import serving
from components.core.stage.component import Channels, RunSettings, StageDriver, as_json
from components.pusher.executor import Executor, accept_of, destination_of


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        """Changes after another push, with a rollback's hold, and at each `--accept`."""
        folder = destination_of(info.exec_properties)
        candidate = ModelCard.load(path_utils.serving_model_dir(info.input_dict["model"][0].uri))
        others = (v.number for v in serving.history(folder) if v.card.id != candidate.id)
        accepted_in = accept_of(info.exec_properties) and info.pipeline_run_id
        return f"{next(others, 0)} {bool(serving.held(folder))} {accepted_in}"

    def is_usable(self, artifact: Any) -> bool:
        """A push whose version has been deleted or damaged is done again."""
        properties = artifact.custom_properties
        pushed = "pushed_destination" in properties
        intact = not pushed or serving.id_of(properties["pushed_destination"].string_value)
        return super().is_usable(artifact) and bool(intact)


class Pusher(base_component.BaseComponent):
    """Publishes a blessed model under `serving`. TFX's own is neither atomic nor idempotent.

    `accept` is a reason to push a model that the gate has refused.
    """

    SPEC_CLASS = standard_component_specs.PusherSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        model: types.BaseChannel,
        model_blessing: types.BaseChannel,
        serving: str = "serving",
        accept: str = "",
    ) -> None:
        spec = self.SPEC_CLASS(
            model=model,
            model_blessing=model_blessing,
            push_destination=pusher_pb2.PushDestination(filesystem={"base_directory": serving}),
            custom_config=as_json(accept=accept),
            pushed_model=types.Channel(type=standard_artifacts.PushedModel),
        )
        super().__init__(spec)


def node(run: RunSettings, channels: Channels) -> Pusher:
    return Pusher(channels["model"], channels["blessing"], run.serving, run.accept)
