"""The Validator's artifacts."""

from tfx import types

from components import files
from components.errors import InputError
from components.example_gen.manifest import Manifest
from components.recipe.data import Audit
from components.report import page
from components.stage.executor import Execution, StageExecutor
from components.validator.audit import audit


class DataAudit(types.Artifact):
    """Not ExampleAnomalies, whose readers expect TFDV's files."""

    TYPE_NAME = "DataAudit"


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        limits = Audit.model_validate(execution.settings["audit"])
        result = audit(Manifest.load(execution.input("examples")), limits)
        if result.reasons_to_stop:
            report = files.join(execution.workspace, "reports", f"{execution.run_id}.html")
            files.write(report, page.render(result).encode())
            raise InputError("\n".join([*result.reasons_to_stop, f"Report: {report}"]))
        result.save(execution.output("audit"))
