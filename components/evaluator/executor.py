"""The Evaluator's artifacts."""

from tfx.utils import path_utils

from components import files
from components.evaluator import evaluation as stored
from components.evaluator import gate, scoring
from components.example_gen.manifest import Manifest
from components.recipe.schema import Gate
from components.report import page
from components.stage.executor import Execution, StageExecutor
from components.trainer.export.card import ModelCard
from components.trainer.summary import TrainingSummary
from components.validator.findings import AuditResult


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        examples, folder = execution.input("examples"), execution.output("evaluation")
        model = path_utils.serving_model_dir(execution.input("model"))
        manifest = Manifest.load(examples)
        split = next((name for name in ("test", "val") if manifest.shards(name)), None)
        predictions = None
        if split:
            predictions = scoring.predictions(
                examples, manifest, split, model, execution.workers(threads_only=True)
            )
            files.write(files.join(folder, stored.PREDICTIONS), predictions.to_parquet())
        evaluation = gate.judge(
            predictions,
            split,
            ModelCard.load(model),
            Gate.model_validate(execution.settings["gate"]),
        )
        evaluation.save(folder)

        audit = AuditResult.load(execution.input("audit")) if "audit" in execution.inputs else None
        training = (
            TrainingSummary.load(execution.input("model_run"))
            if "model_run" in execution.inputs
            else None
        )
        files.write(
            files.join(folder, stored.REPORT), page.render(audit, evaluation, training).encode()
        )

        # The file and the property are what TFX's own Evaluator leaves.
        files.write(
            files.join(
                execution.output("blessing"), "BLESSED" if evaluation.blessed else "NOT_BLESSED"
            ),
            b"",
        )
        execution.outputs["blessing"].set_int_custom_property("blessed", int(evaluation.blessed))
