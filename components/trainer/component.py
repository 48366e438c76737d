"""The Trainer's interface."""

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples, Model, ModelRun

from components.core.artifacts.types import ExampleEmbeddings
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
        settings = metadata_json.loads(info.exec_properties["settings"])["training"]
        running = Running.model_validate(runtime_of(info.pipeline_node)["running"])
        return identity.of_code(Training.model_validate(settings), running.code_folder)


class Trainer(StageComponent):
    """Trains on Transform's examples. Checkpoints live in `workspace`, and so outlast a run.

    Given the Embedder's `embeddings`, it fits the head of a frozen backbone to those.
    """

    INPUTS = {"examples": Examples}
    OPTIONAL_INPUTS = {"embeddings": ExampleEmbeddings}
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
        embeddings: types.BaseChannel | None = None,
    ) -> None:
        runtime = as_json(running=running or Running(), workspace=workspace)
        super().__init__(
            as_json(training=settings), runtime, examples=examples, embeddings=embeddings
        )


def node(run: RunSettings, channels: Channels) -> Trainer:
    examples, running = channels["transformed_examples"], run.recipe.running(run.fresh)
    return Trainer(
        examples,
        run.recipe.training,
        running=running,
        workspace=run.workspace,
        embeddings=channels.get("embeddings"),
    )
