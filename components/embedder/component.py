"""The Embedder's interface."""

from collections.abc import Mapping

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.types import ExampleEmbeddings
from components.core.recipe.schema import Beam, EmbedderSettings
from components.core.recipe.training import Resources
from components.core.stage import metadata_json
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
    runtime_of,
)
from components.embedder import store
from components.embedder.embedding import EmbeddingPass
from components.embedder.executor import Executor


class Driver(StageDriver):
    CODE_VERSION = store.CODE_VERSION

    def state(self, info: data_types.ExecutionInfo) -> str:
        settings = metadata_json.loads(info.exec_properties["settings"])["embedding"]
        folder = runtime_of(info.pipeline_node)["code_folder"]
        return store.weights_digest(EmbedderSettings.model_validate(settings), folder)


class Embedder(StageComponent):
    """Makes `embeddings` of Transform's examples, and of the gate's from ExampleGen's originals.

    It keeps every embedding in `workspace`, and computes only those that aren't there.
    """

    INPUTS = {"examples": Examples, "transformed_examples": Examples}
    OUTPUTS = {"embeddings": ExampleEmbeddings}
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        transformed_examples: types.BaseChannel,
        settings: EmbedderSettings,
        *,
        workspace: str = ".",
        code_folder: str = ".",
        beam: Beam | None = None,
        resources: Resources | None = None,
    ) -> None:
        runtime = as_json(
            workspace=workspace, code_folder=code_folder, beam=beam, resources=resources
        )
        inputs = {"examples": examples, "transformed_examples": transformed_examples}
        super().__init__(as_json(embedding=settings), runtime, **inputs)


def node(run: RunSettings, channels: Channels) -> Embedder | None:
    recipe = run.recipe
    if run.kind != "images" or not recipe.training.uses_embeddings:
        return None
    return Embedder(
        channels["examples"],
        channels["transformed_examples"],
        recipe.embedding,
        workspace=run.workspace,
        code_folder=recipe.code_folder,
        beam=recipe.beam,
        resources=recipe.resources,
    )


def needs_gpu(run: RunSettings, artifacts: Mapping[str, str]) -> bool:
    """Says whether any example has no embedding yet. `artifacts` has the inputs' folders."""
    inputs = artifacts["examples"], artifacts["transformed_examples"]
    work = EmbeddingPass(*inputs, run.recipe.embedding, run.workspace, run.recipe.code_folder)
    return not work.missing.empty
