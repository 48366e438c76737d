"""The Validator's artifacts."""

from components.core.artifacts.findings import stopped_report
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError, TooFewLabelsError
from components.core.recipe.data import Audit
from components.core.recipe.outputs import Tasks
from components.core.registry import serving
from components.core.report import page
from components.core.stage import metadata_json
from components.core.stage.executor import Execution, StageExecutor
from components.core.storage import files
from components.validator.audit import audit


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        limits = Audit.model_validate(execution.settings["audit"])
        tasks = Tasks.model_validate(execution.settings["tasks"])
        examples, accept = execution.input("examples"), execution.runtime["accept"]
        manifest = Manifest.load(examples)
        in_service = serving.baseline(files.join(execution.workspace, serving.FOLDER))
        result = audit(manifest, limits, tasks, in_service)
        for finding in result.findings:
            if accept and finding.stops and finding.is_change:
                finding.accepted, result.accepted_in = accept, execution.run_id
                execution.outputs["audit"].set_string_custom_property(
                    "accepted", metadata_json.dumps(accept)
                )
        if result.changes:
            changes = metadata_json.dumps(result.changes.model_dump())
            execution.outputs["audit"].set_string_custom_property("changes", changes)
        result.save(execution.output("audit"))
        if result.reasons_to_stop:
            report = stopped_report(execution.workspace, execution.run_id)
            artifacts = {"examples": examples, "audit": execution.output("audit")}
            page.write(report, artifacts, recipe=execution.runtime["recipe"])
            lacks_labels = (
                result.unit == "image" and not tasks.outputs and len(result.class_counts) < 2
            )
            kind = TooFewLabelsError if lacks_labels else InputError
            raise kind(*result.reasons_to_stop, f"Report: {report}")
