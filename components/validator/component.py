"""The Validator's interface."""

from tfx import types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.types import DataAudit
from components.core.recipe.data import Audit
from components.core.recipe.loading import as_yaml
from components.core.recipe.outputs import Tasks
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.core.stage.metadata import Properties
from components.core.storage import files
from components.validator.executor import validate


class Driver(StageDriver):
    def state(self, workspace: str, input_properties: Properties) -> str:
        """Names the newest pushed model of other data, which is what drift is measured against."""
        digest = input_properties["examples"].get("digest", "")
        other = serving.newest_other(files.join(workspace, serving.FOLDER), "data", digest)
        return other.mark if other else ""


class Validator(StageComponent):
    """Audits ExampleGen's `examples`, and fails where they are past a limit.

    It compares them with what the model in service in `workspace` saw. `accept` is a reason to take
    a change that is past a limit. The text of the `recipe` is for the report of a failure.
    With `training`, it also refuses a single class of which those settings can make no model.
    """

    INPUTS = {"examples": Examples}
    OUTPUTS = {"audit": DataAudit}
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        limits: Audit,
        tasks: Tasks | None = None,
        *,
        workspace: str = ".",
        accept: str = "",
        recipe: str = "",
        training: Training | None = None,
        crop_mode: str = "auto",
    ) -> None:
        super().__init__(
            validate,
            inputs={"examples": examples},
            settings={"limits": limits, "tasks": tasks or Tasks()},
            runtime={
                "workspace": workspace,
                "accept": accept,
                "recipe": recipe,
                # These two only bring the Trainer's refusal forward, so they aren't in the key.
                "training": training,
                "crop_mode": crop_mode,
            },
        )


def node(run: RunSettings, channels: Channels) -> Validator:
    limits, tasks, text = run.recipe.audit, run.recipe.tasks, as_yaml(run.recipe)
    if run.ignores_limits:
        limits = limits.model_copy(
            update={key: None for key, _ in limits if key.startswith("max_")}
        )
    return Validator(
        channels["examples"],
        limits,
        tasks,
        workspace=run.workspace,
        accept=run.accept,
        recipe=text,
        training=None if run.ignores_limits else run.recipe.training,
        crop_mode=run.recipe.crop.mode,
    )
