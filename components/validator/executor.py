"""The Validator's work: it audits the examples, and stops the run where they are past a limit."""

from components.core.artifacts.findings import stopped_report
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError, TooFewLabelsError
from components.core.recipe.data import Audit
from components.core.recipe.outputs import Tasks
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.report import page
from components.core.stage.metadata import Properties, to_json
from components.core.storage import files
from components.validator import one_class
from components.validator.audit import audit as audit_manifest


def validate(
    examples: str,
    audit: str,
    limits: Audit,
    tasks: Tasks,
    workspace: str,
    accept: str = "",
    recipe: str = "",
    run_id: str = "",
    training: Training | None = None,
    crop_mode: str = "auto",
) -> Properties:
    in_service = serving.baseline(files.join(workspace, serving.FOLDER))
    manifest = Manifest.load(examples)
    result = audit_manifest(manifest, limits, tasks, in_service)
    if training:
        one_class.judge(result, manifest.overview, training, crop_mode)
    properties = {}
    for finding in result.findings:
        if accept and finding.stops and finding.is_change:
            finding.accepted, result.accepted_in = accept, run_id
            properties["accepted"] = to_json(accept)
    if result.changes:
        properties["changes"] = to_json(result.changes.model_dump())
    result.save(audit)
    if result.reasons_to_stop:
        report = stopped_report(workspace, run_id)
        page.write(report, page.Run(examples, manifest, result, recipe=recipe))
        lacks_labels = result.unit == "image" and not tasks.outputs and not result.class_counts
        kind = TooFewLabelsError if lacks_labels else InputError
        raise kind(*result.reasons_to_stop, f"Report: {report}")
    return {"audit": properties}
