"""The label audit's work."""

from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.progress import log
from components.core.recipe.outputs import Outputs
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.storage import files
from components.validator.labels.audit import audit_labels
from components.validator.labels.examples import EmbeddedExamples


def validate_labels(
    examples: str,
    transformed_examples: str,
    embeddings: str,
    label_audit: str,
    outputs: Outputs,
    workspace: str,
) -> None:
    embedded = EmbeddedExamples(transformed_examples, embeddings, Training(outputs=outputs))
    if embedded.fit_in_memory:
        in_service = serving.baseline(files.join(workspace, serving.FOLDER))
        audit_labels(embedded, Manifest.load(examples), in_service).save(label_audit)
    else:
        log.warning("The labels aren't audited, since the embeddings don't fit in memory.")
        LabelAudit(is_skipped=True).save(label_audit)
