"""The Evaluator's interface."""

from typing import Any

from tfx import types
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation, ModelRun

from components.core.artifacts.card import ModelCard
from components.core.artifacts.types import DataAudit, ExampleEmbeddings, LabelFindings
from components.core.recipe.gate import Gate
from components.core.recipe.loading import as_yaml
from components.core.recipe.schema import Beam
from components.core.recipe.training import Resources
from components.core.registry.serving import baseline, newest_other
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.evaluator.executor import JUDGED_IN_SERVICE, evaluate


class Driver(StageDriver):
    CODE_VERSION = 6

    def state(self, model: str, serving: str) -> str:
        """Names the newest other pushed model, so that going back to a recipe judges it again."""
        self._candidate, self._serving = ModelCard.load(model).id, serving
        other = newest_other(serving, "id", self._candidate)
        return other.mark if other else ""

    def is_provisional(self, folder: str, properties: dict[str, Any]) -> bool:
        """A verdict without comparisons lapses once another model is the one to compare with."""
        if not properties.get(JUDGED_IN_SERVICE):
            return False
        in_service = baseline(self._serving)
        return in_service is not None and in_service.card.id != self._candidate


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
        super().__init__(
            evaluate,
            inputs={
                "examples": examples,
                "model": model,
                "model_run": model_run,
                "audit": audit,
                "embeddings": embeddings,
                "label_audit": label_audit,
            },
            settings={"gate": gate},
            runtime={"serving": serving, "beam": beam, "recipe": recipe, "resources": resources},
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
