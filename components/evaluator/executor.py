"""The Evaluator's work: it scores and judges the model, and writes the report."""

import time

from components.core.artifacts.embeddings import EMBEDDED, Embeddings, read_index
from components.core.artifacts.evaluation import REPORT
from components.core.artifacts.findings import AuditResult
from components.core.artifacts.manifest import Manifest
from components.core.inference.example_set import ExampleSet
from components.core.models import gpu_setup
from components.core.recipe.gate import Gate
from components.core.recipe.training import Resources
from components.core.registry.serving import baseline
from components.core.report import page, status
from components.core.stage import metadata_json
from components.core.stage.properties import SECONDS, Properties
from components.core.stage.workers import Workers
from components.core.storage import files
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
    with gpu_setup.exact_inference(resources):
        held_out = ExampleSet(examples, Manifest.load(examples).held_out, model)
        scorer = Scorer(held_out, workers.threaded(), embeddings, evaluation)
        result, scored = assess(scorer, serving, gate)
        result.save(evaluation)
        if scored:
            scored.save(evaluation)
            scorer.explanations(scored).save(evaluation)

    # The file and the first property are what TFX's own Evaluator leaves.
    files.write(files.join(blessing, "BLESSED" if result.blessed else "NOT_BLESSED"), b"")
    in_service = baseline(serving)
    properties: Properties = {
        "blessing": {
            "blessed": result.blessed,
            "best": " ".join(result.best),
            "data_accepted_in": AuditResult.load(audit).accepted_in if audit else "",
            JUDGED_IN_SERVICE: in_service is not None and in_service.card.id == result.model,
            "summary": metadata_json.dumps(result.summary()),  # For `cropline runs`.
        }
    }
    if embeddings:
        index, is_now = read_index(embeddings), Embeddings.load(embeddings).run == run_id
        again = scorer.through_backbone - set(index.key[index.is_new & is_now])
        properties["evaluation"] = {EMBEDDED: len(again)}

    folders = {
        "examples": examples,
        "model": model,
        "evaluation": evaluation,
        "model_run": model_run,
        "audit": audit,
        "embeddings": embeddings,
        "label_audit": label_audit,
    }
    artifacts = {name: folder for name, folder in folders.items() if folder}
    seconds = _earlier_seconds(input_properties or {})
    seconds["evaluator"] = time.perf_counter() - started
    details = {"seconds": seconds, "recipe": recipe, "status": status.of(result, serving)}
    page.write(files.join(evaluation, REPORT), artifacts, **details)
    return properties


def _earlier_seconds(inputs: Properties) -> dict[str, float]:
    return {
        stage: inputs[name].get(key, 0.0) for stage, (name, key) in _TIMES.items() if name in inputs
    }
