"""The label audit's artifacts."""

from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.progress import log
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.stage.executor import Execution, StageExecutor
from components.core.storage import files
from components.validator.labels.audit import audit_labels
from components.validator.labels.examples import EmbeddedExamples


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        settings = Training.model_validate({"outputs": execution.settings["outputs"]})
        folders = execution.input("transformed_examples"), execution.input("embeddings")
        examples, result = EmbeddedExamples(*folders, settings), LabelAudit()
        if examples.fit_in_memory:
            in_service = serving.baseline(files.join(execution.workspace, serving.FOLDER))
            result = audit_labels(examples, Manifest.load(execution.input("examples")), in_service)
        else:
            log.warning("The labels aren't audited, since the embeddings don't fit in memory.")
        result.save(execution.output("label_audit"))
