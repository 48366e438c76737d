"""The Trainer's interface."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components.recipe.schema import Running, Training
from components.stage import ledger
from components.stage.component import PARAMETERS, StageDriver, as_json, runtime_of
from components.trainer import identity
from components.trainer.executor import Executor


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}
    OUTPUTS = {
        "model": ChannelParameter(type=standard_artifacts.Model),
        "model_run": ChannelParameter(type=standard_artifacts.ModelRun),
    }


class Driver(StageDriver):
    CODE_VERSION = identity.CODE_VERSION

    def state(self, info: data_types.ExecutionInfo) -> str:
        settings = Training.model_validate(
            ledger.loads(info.exec_properties["settings"])["training"]
        )
        return identity.of_code(settings, runtime_of(info.pipeline_node)["running"]["code_folder"])


class Trainer(base_component.BaseComponent):
    """Trains on Transform's examples. Checkpoints live in `workspace`, and so outlast a run."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        settings: Training,
        *,
        running: Running | None = None,
        workspace: str = ".",
    ) -> None:
        spec = Spec(
            settings=as_json(training=settings),
            runtime=as_json(running=running or Running(), workspace=workspace),
            examples=examples,
            model=types.Channel(type=standard_artifacts.Model),
            model_run=types.Channel(type=standard_artifacts.ModelRun),
        )
        super().__init__(spec)
