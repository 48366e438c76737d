"""The Trainer's interface."""

from tfx import types
from tfx.types.standard_artifacts import Examples, Model, ModelRun

from components.core import digests
from components.core.artifacts.transformed import Transformed
from components.core.artifacts.types import ExampleEmbeddings, LabelFindings
from components.core.recipe.schema import Running, Training
from components.core.registry.good_classes import good_classes
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.trainer import identity
from components.trainer.executor import train


class Driver(StageDriver):
    CODE_VERSION = identity.CODE_VERSION + 1  # The artifact has changed once more than checkpoints.

    def state(self, examples: str, settings: Training, running: Running, workspace: str) -> str:
        """Names the good classes too, since the model in service may hand them on."""
        good = good_classes(settings, Transformed.load(examples), workspace)
        code = identity.of_code(settings, running.code_folder)
        return digests.of_values(code, good.good) if good else code


class Trainer(StageComponent):
    """Trains on Transform's examples. Checkpoints live in `workspace`, and so outlast a run.

    Given the Embedder's `embeddings`, it fits the head of a frozen backbone to those. The
    `label_audit` then tells it which images are copies. `model.small` also needs ExampleGen's
    examples, as `originals`.
    """

    INPUTS = {"examples": Examples}
    OPTIONAL_INPUTS = {
        "embeddings": ExampleEmbeddings,
        "label_audit": LabelFindings,
        "originals": Examples,
    }
    OUTPUTS = {"model": Model, "model_run": ModelRun}
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        settings: Training,
        *,
        running: Running | None = None,
        workspace: str = ".",
        embeddings: types.BaseChannel | None = None,
        label_audit: types.BaseChannel | None = None,
        originals: types.BaseChannel | None = None,
    ) -> None:
        super().__init__(
            train,
            inputs={
                "examples": examples,
                "embeddings": embeddings,
                "label_audit": label_audit,
                "originals": originals,
            },
            settings={"settings": settings},
            runtime={"running": running or Running(), "workspace": workspace},
        )


def node(run: RunSettings, channels: Channels) -> Trainer:
    examples, running = channels["transformed_examples"], run.recipe.running(run.fresh)
    return Trainer(
        examples,
        run.recipe.training,
        running=running,
        workspace=run.workspace,
        embeddings=channels.get("embeddings"),
        label_audit=channels.get("label_audit"),
        originals=channels["examples"] if run.recipe.model.small else None,
    )
