"""The Evaluator's artifacts."""

import time

from tfx.utils import path_utils

from components import files
from components.evaluator import evaluation as stored
from components.evaluator.assessment import assess
from components.example_gen.manifest import Manifest
from components.recipe.schema import Gate
from components.report import page
from components.stage import ledger
from components.stage.executor import SECONDS, Execution, StageExecutor
from components.trainer.summary import TrainingSummary
from components.validator.findings import AuditResult

# For each stage before this one, the input and the property that tell how long it took.
_TIMES = {
    "example_gen": ("examples", SECONDS),
    "validator": ("audit", SECONDS),
    "transform": ("model", "transform_seconds"),
    "trainer": ("model", SECONDS),
}


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        started, inputs = time.perf_counter(), execution.inputs
        examples, folder = execution.input("examples"), execution.output("evaluation")
        manifest = Manifest.load(examples)
        evaluation, scored = assess(
            examples,
            manifest,
            path_utils.serving_model_dir(execution.input("model")),
            files.absolute(execution.runtime["serving"]),
            Gate.model_validate(execution.settings["gate"]),
            execution.workers().light(),
        )
        evaluation.save(folder)
        if scored:
            for head in scored.card.heads:
                table = scored.tables[head.name].to_parquet(index=False)
                files.write(files.join(folder, stored.predictions_file(head.key)), table)
        audit = AuditResult.load(execution.input("audit")) if "audit" in inputs else None
        seconds = {
            stage: inputs[name].get_float_custom_property(key)
            for stage, (name, key) in _TIMES.items()
            if name in inputs
        }
        run = page.Run(
            examples=examples,
            manifest=manifest,
            audit=audit,
            evaluation=evaluation,
            scored=scored,
            training=TrainingSummary.load(execution.input("model_run"))
            if "model_run" in inputs
            else None,
            seconds={**seconds, "evaluator": time.perf_counter() - started},
            recipe=execution.runtime["recipe"],
        )
        files.write(files.join(folder, stored.REPORT), page.render(run).encode())
        # The file and the first property are what TFX's own Evaluator leaves.
        blessing = execution.outputs["blessing"]
        mark = "BLESSED" if evaluation.blessed else "NOT_BLESSED"
        files.write(files.join(execution.output("blessing"), mark), b"")
        blessing.set_int_custom_property("blessed", int(evaluation.blessed))
        blessing.set_string_custom_property("best", " ".join(evaluation.best))
        blessing.set_string_custom_property("data_accepted_in", audit.accepted_in if audit else "")
        # For `cropline runs`, which outlasts the artifact's files.
        blessing.set_string_custom_property("summary", ledger.dumps(evaluation.summary()))
