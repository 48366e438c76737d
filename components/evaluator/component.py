"""The Evaluator's interface."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation, ModelRun
from tfx.utils import path_utils

from components.core.artifacts.card import ModelCard
from components.core.artifacts.types import DataAudit, ExampleEmbeddings, LabelFindings
from components.core.recipe.gate import Gate
from components.core.recipe.loading import as_yaml
from components.core.recipe.schema import Beam
from components.core.recipe.training import Resources
from components.core.registry import serving
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
    runtime_of,
)
from components.evaluator.executor import JUDGED_IN_SERVICE, Executor


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        """Names the newest other pushed model, so that going back to a recipe judges it again."""
        candidate = ModelCard.load(path_utils.serving_model_dir(info.input_dict["model"][0].uri))
        self._candidate, self._serving = candidate.id, runtime_of(info.pipeline_node)["serving"]
        other = serving.newest_other(self._serving, "id", candidate.id)
        return other.mark if other else ""

    def is_provisional(self, artifact: Any) -> bool:
        """A verdict without comparisons lapses once another model is the one to compare with."""
        properties = artifact.custom_properties
        if JUDGED_IN_SERVICE not in properties or not properties[JUDGED_IN_SERVICE].int_value:
            return False
        baseline = serving.baseline(self._serving)
        return baseline is not None and baseline.card.id != self._candidate


class Evaluator(StageComponent):
    """Scores `model` on ExampleGen's `examples`. It compares it with the models in `serving`.

    `model_run`, `audit`, `label_audit` and the text of the `recipe` only add to the report. With
    the Embedder's `embeddings`, only a sample goes through a model that was trained on them.
    """

    INPUTS = {"examples": Examples, "model": Model}
    OPTIONAL_INPUTS = {
        "model_run": ModelRun,
        "audit": DataAudit,
        "embeddings": ExampleEmbeddings,
        "label_audit": LabelFindings,
    }
    OUTPUTS = {"evaluation": ModelEvaluation, "blessing": ModelBlessing}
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
        embeddings: types.BaseChannel | None = None,
        label_audit: types.BaseChannel | None = None,
        resources: Resources | None = None,
    ) -> None:
        runtime = as_json(
            serving=serving, beam=beam, recipe=recipe, resources=resources or Resources()
        )
        inputs = {"examples": examples, "model": model, "model_run": model_run, "audit": audit}
        super().__init__(
            as_json(gate=gate), runtime, **inputs, embeddings=embeddings, label_audit=label_audit
        )


def node(run: RunSettings, channels: Channels) -> Evaluator:
    inputs = {name: channels[name] for name in Evaluator.SPEC_CLASS.INPUTS if name in channels}
    gate, beam, text = run.recipe.gate, run.recipe.beam, as_yaml(run.recipe)
    return Evaluator(
        **inputs,
        gate=gate,
        serving=run.serving,
        beam=beam,
        recipe=text,
        resources=run.recipe.resources,
    )
