"""The interface of the label audit."""

from tfx import types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.types import ExampleEmbeddings, LabelFindings
from components.core.recipe.outputs import Tasks
from components.core.stage.component import Channels, RunSettings, StageComponent
from components.validator.component import Driver
from components.validator.labels.executor import validate_labels


class LabelValidator(StageComponent):
    """Finds suspect labels, outliers, copies and drift. It only reports, and changes nothing.

    New images are compared with those that the model in service in `workspace` saw.
    """

    INPUTS = {
        "examples": Examples,
        "transformed_examples": Examples,
        "embeddings": ExampleEmbeddings,
    }
    OUTPUTS = {"label_audit": LabelFindings}
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        transformed_examples: types.BaseChannel,
        embeddings: types.BaseChannel,
        tasks: Tasks | None = None,
        *,
        workspace: str = ".",
    ) -> None:
        super().__init__(
            validate_labels,
            inputs={
                "examples": examples,
                "transformed_examples": transformed_examples,
                "embeddings": embeddings,
            },
            settings={"outputs": (tasks or Tasks()).outputs},
            runtime={"workspace": workspace},
        )


def node(run: RunSettings, channels: Channels) -> LabelValidator | None:
    if "embeddings" not in channels:
        return None
    inputs = {name: channels[name] for name in LabelValidator.INPUTS}
    return LabelValidator(**inputs, tasks=run.recipe.tasks, workspace=run.workspace)
