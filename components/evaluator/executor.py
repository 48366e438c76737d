"""The Evaluator's work: it scores and judges the model, and writes the report."""

import time

from components.core.artifacts import held_out_photos
from components.core.artifacts.embeddings import Embeddings, read_index
from components.core.artifacts.evaluation import REPORT
from components.core.artifacts.findings import AuditResult
from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.summary import TrainingSummary
from components.core.inference.example_set import ExampleSet
from components.core.models import gpu_setup
from components.core.recipe.gate import Gate
from components.core.recipe.training import Resources
from components.core.registry.serving import baseline
from components.core.report import page, status
from components.core.stage.metadata import EMBEDDED, SECONDS, Properties, to_json
from components.core.stage.workers import Workers
from components.core.storage import files
from components.evaluator import drift_reference, teacher
from components.evaluator.assessment import assess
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


def evaluate(
    examples: str,
    model: str,
    evaluation: str,
    blessing: str,
    gate: Gate,
    serving: str,
    resources: Resources,
    workers: Workers,
    model_run: str | None = None,
    audit: str | None = None,
    embeddings: str | None = None,
    label_audit: str | None = None,
    recipe: str = "",
    run_id: str = "",
    input_properties: Properties | None = None,
) -> Properties:
    started, serving = time.perf_counter(), files.absolute(serving)
    manifest, findings = Manifest.load(examples), AuditResult.load(audit) if audit else None
    training = TrainingSummary.load(model_run) if model_run else None
    with gpu_setup.exact_inference(resources):
        held_out = ExampleSet(examples, manifest.held_out, model)
        scorer = Scorer(held_out, workers.threaded(), embeddings, evaluation)
        result, scored = assess(scorer, serving, gate)
        if training and training.teaching and embeddings and scored and result.metrics:
            result.beside_teacher = teacher.compare(scorer, scored, str(model_run))
        result.save(evaluation)
        if scored:
            scored.save(evaluation)
        explanations = scorer.explanations(scored) if scored else {}

    # The file and the first property are what TFX's own Evaluator leaves.
    files.write(files.join(blessing, "BLESSED" if result.blessed else "NOT_BLESSED"), b"")
    in_service = baseline(serving)
    if scored and (photos := drift_reference.record(held_out, scored, in_service)) is not None:
        held_out_photos.save(blessing, photos)
    properties: Properties = {
        "blessing": {
            "blessed": result.blessed,
            "best": " ".join(result.best),
            "engine": result.engine,
            "data_accepted_in": findings.accepted_in if findings else "",
            JUDGED_IN_SERVICE: in_service is not None and in_service.card.id == result.model,
            "summary": to_json(result.summary()),  # For `cropline runs`.
        }
    }
    if embeddings:
        index, is_now = read_index(embeddings), Embeddings.load(embeddings).run == run_id
        again = scorer.through_backbone - set(index.key[index.is_new & is_now])
        properties["evaluation"] = {EMBEDDED: len(again)}

    earlier = input_properties or {}
    seconds = {
        s: earlier[name].get(key, 0.0) for s, (name, key) in _TIMES.items() if name in earlier
    }
    shown = page.Run(
        examples,
        manifest,
        findings,
        result,
        scored,
        training=training,
        seconds=seconds | {"evaluator": time.perf_counter() - started},
        recipe=recipe,
        labels=LabelAudit.load(label_audit) if label_audit else None,
        explanations=explanations,
        status=status.of(result, serving),
    )
    page.write(files.join(evaluation, REPORT), shown)
    return properties
