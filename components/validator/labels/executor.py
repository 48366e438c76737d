"""The label audit's work."""

import json

from components.core.artifacts.embeddings import Embeddings
from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.progress import log
from components.core.recipe.outputs import Outputs
from components.core.recipe.schema import Training
from components.core.registry import serving
from components.core.related import cropped
from components.core.stage.sealing import SealedArtifact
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
    previous: SealedArtifact | None = None,
) -> None:
    embedded = EmbeddedExamples(transformed_examples, embeddings, Training(outputs=outputs))
    if embedded.fit_in_memory:
        in_service = serving.baseline(files.join(workspace, serving.FOLDER))
        # The name of the embeddings holds all that shapes an example's picture.
        file = f"matches-{cropped.MATCHES_VERSION}-{Embeddings.load(embeddings).backbone}.json"
        earlier = files.read_json(previous.path(file)) if previous and previous.has(file) else []
        matches = cropped.Matches({tuple(names): values for names, values in earlier})
        audit_labels(embedded, Manifest.load(examples), in_service, matches).save(label_audit)
        files.write(files.join(label_audit, file), json.dumps([*matches.used.items()]).encode())
    else:
        log.warning("The labels aren't audited, since the embeddings don't fit in memory.")
        LabelAudit(is_skipped=True).save(label_audit)
