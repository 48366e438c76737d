"""The Validator's artifacts."""

from tfx import types

from components import files
from components.errors import InputError
from components.example_gen.manifest import Manifest
from components.pusher import serving
from components.recipe.data import Audit
from components.recipe.outputs import Tasks
from components.report import page
from components.stage import ledger
from components.stage.executor import Execution, StageExecutor
from components.validator.audit import audit
from components.validator.findings import stopped_report


class DataAudit(types.Artifact):
    """Not ExampleAnomalies, whose readers expect TFDV's files."""

    TYPE_NAME = "DataAudit"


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
                    "accepted", ledger.dumps(accept)
                )
        if result.reasons_to_stop:
            report = stopped_report(execution.workspace, execution.run_id)
            run = page.Run(examples, manifest, result, recipe=execution.runtime["recipe"])
            files.write(report, page.render(run).encode())
            raise InputError("\n".join([*result.reasons_to_stop, f"Report: {report}"]))
        result.save(execution.output("audit"))
