"""The Trainer's interface."""

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples, Model, ModelRun

from components.core.recipe.schema import Running, Training
from components.core.stage import metadata_json
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
    runtime_of,
)
from components.trainer import identity
from components.trainer.executor import Executor


class Driver(StageDriver):
    CODE_VERSION = identity.CODE_VERSION

    def state(self, info: data_types.ExecutionInfo) -> str:
        settings = Training.model_validate(
            metadata_json.loads(info.exec_properties["settings"])["training"]
        )
        return identity.of_code(settings, runtime_of(info.pipeline_node)["running"]["code_folder"])


class Trainer(StageComponent):
    """Trains on Transform's examples. Checkpoints live in `workspace`, and so outlast a run."""

    INPUTS = {"examples": Examples}
    OUTPUTS = {"model": Model, "model_run": ModelRun}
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
        runtime = as_json(running=running or Running(), workspace=workspace)
        super().__init__(as_json(training=settings), runtime, examples=examples)


def node(run: RunSettings, channels: Channels) -> Trainer:
    examples, running = channels["transformed_examples"], run.recipe.running(run.fresh)
    return Trainer(examples, run.recipe.training, running=running, workspace=run.workspace)
