"""The Evaluator's interface."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter
from tfx.utils import path_utils

from components.evaluator.executor import Executor
from components.pusher import serving
from components.recipe.schema import Beam, Gate
from components.stage.component import PARAMETERS, StageDriver, as_json, runtime_of
from components.trainer.export.card import ModelCard
from components.validator.executor import DataAudit


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "model": ChannelParameter(type=standard_artifacts.Model),
        "model_run": ChannelParameter(type=standard_artifacts.ModelRun, optional=True),
        "audit": ChannelParameter(type=DataAudit, optional=True),
    }
    OUTPUTS = {
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        """The newest other pushed model, so that going from recipe A to B and back judges A."""
        candidate = ModelCard.load(path_utils.serving_model_dir(info.input_dict["model"][0].uri))
        other = serving.newest_unlike(runtime_of(info.pipeline_node)["serving"], "id", candidate.id)
        return other.mark if other else ""


class Evaluator(base_component.BaseComponent):
    """Scores `model` on ExampleGen's `examples`. It compares it with the models in `serving`.

    `model_run`, `audit` and the text of the `recipe` only add to the report.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        model: types.BaseChannel,
        gate: Gate,
        *,
        model_run: types.BaseChannel | None = None,
        audit: types.BaseChannel | None = None,
        serving: str = "serving",
        beam: Beam | None = None,
        recipe: str = "",
    ) -> None:
        spec = Spec(
            settings=as_json(gate=gate),
            runtime=as_json(serving=serving, beam=beam, recipe=recipe),
            examples=examples,
            model=model,
            model_run=model_run,
            audit=audit,
            evaluation=types.Channel(type=standard_artifacts.ModelEvaluation),
            blessing=types.Channel(type=standard_artifacts.ModelBlessing),
        )
        super().__init__(spec)
