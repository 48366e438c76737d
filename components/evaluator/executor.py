"""The Evaluator's artifacts."""

import time

from tfx.utils import path_utils

from components.core.artifacts import embeddings
from components.core.artifacts import evaluation as stored
from components.core.artifacts.embeddings import EMBEDDED, Embeddings
from components.core.artifacts.findings import AuditResult
from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.summary import TrainingSummary
from components.core.models import gpu_setup
from components.core.recipe.gate import Gate
from components.core.recipe.training import Resources
from components.core.registry.serving import baseline
from components.core.report import page
from components.core.stage import metadata_json
from components.core.stage.executor import SECONDS, Execution, StageExecutor
from components.core.storage import files
from components.evaluator.assessment import add_score_without, assess
from components.evaluator.scorer import Scorer

# A blessing's property: the model was in service when it was judged, and so was compared with none.
JUDGED_IN_SERVICE = "judged_in_service"

# For each stage before this one, the input and the property that tell how long it took.
_TIMES = {
    "example_gen": ("examples", SECONDS),
    "validator": ("audit", SECONDS),
    "transform": ("model", "transform_seconds"),
    "embedder": ("embeddings", SECONDS),
    "label_audit": ("label_audit", SECONDS),
    "trainer": ("model", SECONDS),
}


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        with gpu_setup.exact_inference(Resources.model_validate(execution.runtime["resources"])):
            self._evaluate(execution)

    def _evaluate(self, execution: Execution) -> None:
        started, inputs = time.perf_counter(), execution.inputs
        artifacts = {name: execution.input(name) for name in inputs}
        artifacts["model"] = path_utils.serving_model_dir(artifacts["model"])
        folder = artifacts["evaluation"] = execution.output("evaluation")
        examples, embedded = artifacts["examples"], artifacts.get("embeddings")
        workers = execution.workers().threaded()
        scorer = Scorer(
            examples, Manifest.load(examples), artifacts["model"], workers, embedded, folder
        )
        serving = files.absolute(execution.runtime["serving"])
        epochs = (
            len(TrainingSummary.load(artifacts["model_run"]).history)
            if "model_run" in inputs
            else 1
        )
        limits = Gate.model_validate(execution.settings["gate"])
        evaluation, scored = assess(scorer, serving, limits, epochs)
        if scored and "label_audit" in inputs:
            add_score_without(LabelAudit.load(artifacts["label_audit"]).leaked, scored, evaluation)
        evaluation.save(folder)
        if scored:
            scored.save(folder)
            scorer.explanations(scored).save(folder)
        audit = AuditResult.load(artifacts["audit"]) if "audit" in inputs else None
        # The file and the first property are what TFX's own Evaluator leaves.
        blessing = execution.outputs["blessing"]
        mark = "BLESSED" if evaluation.blessed else "NOT_BLESSED"
        files.write(files.join(execution.output("blessing"), mark), b"")
        blessing.set_int_custom_property("blessed", int(evaluation.blessed))
        blessing.set_string_custom_property("best", " ".join(evaluation.best))
        blessing.set_string_custom_property("data_accepted_in", audit.accepted_in if audit else "")
        is_in_service = (first := baseline(serving)) and first.card.id == evaluation.model
        blessing.set_int_custom_property(JUDGED_IN_SERVICE, int(bool(is_in_service)))
        # For `cropline runs`, which outlasts the artifact's files.
        blessing.set_string_custom_property("summary", metadata_json.dumps(evaluation.summary()))
        if embedded:
            index, is_now = (
                embeddings.read_index(embedded),
                Embeddings.load(embedded).run == execution.run_id,
            )
            again = scorer.through_backbone - set(index.key[index.is_new & is_now])
            execution.outputs["evaluation"].set_int_custom_property(EMBEDDED, len(again))

        seconds = {
            stage: inputs[name].get_float_custom_property(key)
            for stage, (name, key) in _TIMES.items()
            if name in inputs
        }
        seconds["evaluator"] = time.perf_counter() - started
        recipe = execution.runtime["recipe"]
        page.write(files.join(folder, stored.REPORT), artifacts, seconds=seconds, recipe=recipe)
