"""The Embedder's interface."""

from collections.abc import Mapping

from tfx import types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.types import ExampleEmbeddings
from components.core.recipe.schema import Beam, EmbedderSettings, Training
from components.core.recipe.training import Resources
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.embedder import store
from components.embedder.embedding import EmbeddingPass
from components.embedder.executor import embed, needs_patches


class Driver(StageDriver):
    CODE_VERSION = store.CODE_VERSION + 1  # The artifact has changed once more than the store.

    def state(
        self,
        transformed_examples: str,
        settings: EmbedderSettings,
        training: Training,
        workspace: str,
        code_folder: str,
    ) -> str:
        weights = store.weights_digest(settings, code_folder)
        return weights + " with patches" * needs_patches(transformed_examples, training, workspace)


class Embedder(StageComponent):
    """Makes `embeddings` of Transform's examples, and of the gate's from ExampleGen's originals.

    It keeps every embedding in `workspace`, and computes only those that aren't there. Where
    `training` gives a model that passes or fails parts, it keeps each example's patches too.
    """

    INPUTS = {"examples": Examples, "transformed_examples": Examples}
    OUTPUTS = {"embeddings": ExampleEmbeddings}
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        transformed_examples: types.BaseChannel,
        settings: EmbedderSettings,
        *,
        training: Training | None = None,
        workspace: str = ".",
        code_folder: str = ".",
        beam: Beam | None = None,
        resources: Resources | None = None,
    ) -> None:
        super().__init__(
            embed,
            inputs={"examples": examples, "transformed_examples": transformed_examples},
            settings={"settings": settings},
            runtime={
                "training": training or Training(),
                "workspace": workspace,
                "code_folder": code_folder,
                "beam": beam,
                "resources": resources,
            },
        )


def node(run: RunSettings, channels: Channels) -> Embedder | None:
    recipe = run.recipe
    if run.kind != "images" or not recipe.training.uses_embeddings:
        return None
    return Embedder(
        channels["examples"],
        channels["transformed_examples"],
        recipe.embedding,
        training=recipe.training,
        workspace=run.workspace,
        code_folder=recipe.code_folder,
        beam=recipe.beam,
        resources=recipe.resources,
    )


def needs_gpu(run: RunSettings, artifacts: Mapping[str, str]) -> bool:
    """Says whether any example has no embedding yet. `artifacts` has the inputs' folders."""
    inputs = artifacts["examples"], artifacts["transformed_examples"]
    recipe, patches = run.recipe, needs_patches(inputs[1], run.recipe.training, run.workspace)
    work = EmbeddingPass(
        *inputs, recipe.embedding, run.workspace, recipe.code_folder, keeps_patches=patches
    )
    return not work.missing.empty
