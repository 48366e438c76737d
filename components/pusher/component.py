"""The Pusher's interface. Its artifacts are those of TFX's own."""

from typing import Any

from tfx import types
from tfx.types.standard_artifacts import Model, ModelBlessing, PushedModel
from tfx.types.system_executions import Deploy

from components.core.artifacts.card import ModelCard
from components.core.registry import serving as registry
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.pusher.executor import push


class Driver(StageDriver):
    def state(self, model: str, serving: str, accept: str, run_id: str) -> str:
        """Changes after another push, with a rollback's hold, and at each `--accept`."""
        candidate = ModelCard.load(model)
        others = (v.number for v in registry.history(serving) if v.card.id != candidate.id)
        return f"{next(others, 0)} {bool(registry.held(serving))} {accept and run_id}"

    def is_usable(self, folder: str, properties: dict[str, Any]) -> bool:
        """A push whose version has been deleted or damaged is done again."""
        version = properties.get("pushed_destination")
        is_intact = not version or bool(registry.id_of(version))
        return super().is_usable(folder, properties) and is_intact


class Pusher(StageComponent):
    """Publishes a blessed model under `serving`. TFX's own is neither atomic nor idempotent.

    `accept` is a reason to push a model that the gate has refused.
    """

    INPUTS = {"model": Model, "model_blessing": ModelBlessing}
    OUTPUTS = {"pushed_model": PushedModel}
    TYPE_ANNOTATION = Deploy
    DRIVER_CLASS = Driver

    def __init__(
        self,
        model: types.BaseChannel,
        model_blessing: types.BaseChannel,
        serving: str = "serving",
        accept: str = "",
    ) -> None:
        super().__init__(
            push,
            inputs={"model": model, "model_blessing": model_blessing},
            settings={"serving": serving, "accept": accept},
            runtime={},
        )


def node(run: RunSettings, channels: Channels) -> Pusher:
    return Pusher(channels["model"], channels["blessing"], run.serving, run.accept)
