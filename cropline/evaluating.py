"""Scores a published or exported model outside the pipeline, or looks for drift without labels."""

import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.evaluation import Evaluation, warning
from components.core.artifacts.findings import REPORTS
from components.core.artifacts.manifest import Doubt, Manifest
from components.core.errors import InputError, UnusableFileError, count, some
from components.core.images.picture import RGBA_BANDS
from components.core.inference.example_set import ExampleSet
from components.core.inference.scoring import Scored
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.recipe.data import Data, Target
from components.core.registry import damage, seen
from components.core.report import page
from components.core.report.status import Status
from components.core.stage.workers import Workers
from components.core.storage import files, text
from components.evaluator import checks, measuring, passing_checks
from components.evaluator.scorer import Scorer
from components.example_gen import correcting, ingestion, pixels
from components.example_gen.checking import Reader
from components.example_gen.ingestion import ImageSource
from components.example_gen.source import open_source
from cropline import keeping, output_files, unlabelled
from cropline.unlabelled import DriftResult
from pipelines import notebooks, runs
from pipelines.workspace import Workspace

SPLIT = "this data"
_ONLY_SCORED = "Nothing was trained or published."


@dataclass(frozen=True)
class EvaluationResult:
    evaluation: Evaluation
    model: str
    seen: int | None  # The examples that were left out, as trained on or copies of such.
    # Those that the model lacks, with the number of their examples. They are left out too, unless
    # the model passes or fails parts, for which they are defects.
    unknown_classes: dict[str, int]
    report: str

    @property
    def metrics(self) -> dict[str, float]:
        return self.evaluation.metrics

    def _repr_html_(self) -> str | None:
        return notebooks.framed(self.report)

    def as_json(self) -> dict[str, Any]:
        values = self.evaluation.model_dump(mode="json")
        outputs = values["outputs"]
        by_output = {name: own["per_class"] for name, own in outputs.items()}
        return {
            "model": self.model,
            **{key: values[key] for key in ("metrics", "examples", "slices", "outputs")},
            "answered": self.evaluation.answered,
            "seen": self.seen,
            "by_class": by_output if len(outputs) > 1 else next(iter(by_output.values())),
            "unknown_classes": self.unknown_classes,
            "warnings": self.evaluation.warnings,
            "report": self.report,
        }


def evaluate(
    recipe: Recipe,
    workspace: Workspace,
    model: str,
    report: str | None = None,
    no_labels: bool = False,
    boxes: str | None = None,
) -> EvaluationResult | DriftResult:
    from components.core.models import gpu_setup

    damage.check(model)
    card, has_list = (
        ModelCard.load(model),
        files.is_folder(files.join(extra(model), seen.TRAINED_ON)),
    )
    name = f"evaluation-{datetime.now():%Y%m%d-%H%M%S.%f}.html"
    report = files.absolute(report or (workspace.path(REPORTS, name) if workspace.exists else name))
    output_files.check(report, "report")
    if no_labels or boxes or unlabelled.has_no_labels(recipe, card):
        with gpu_setup.exact_inference(recipe.resources):
            return unlabelled.evaluate(recipe, workspace, model, report, boxes)
    trained_on = runs.training_pictures(workspace, model)
    with tempfile.TemporaryDirectory() as examples, gpu_setup.exact_inference(recipe.resources):
        manifest, skipped = _ingest(recipe, workspace, model, examples)
        if not manifest.shards(None):
            raise _nothing_to_score(recipe, manifest, skipped)
        scorer = Scorer(ExampleSet(examples, None, model), Workers())
        scored, unknown = _of_known_classes(scorer.score(model))
        if any(scored.unseen(head).empty for head in card.heads):
            raise _nothing_to_score(recipe, manifest, skipped, unknown)
        slices = manifest.overview.slices
        evaluation = measuring.measure(scored, SPLIT, measuring.skewed_outputs(scored), slices)
        evaluation.left_out += skipped
        evaluation.checks = [
            *map(warning, _remarks(manifest, unknown, has_list, card)),
            *passing_checks.of_what_is_unmeasured(evaluation),
            *checks.of_decisions(card, evaluation, level=None),
        ]
        for statement in evaluation.warnings:
            log.warning("%s", statement)
        run = page.Run(
            examples,
            manifest,
            None,
            evaluation,
            scored,
            explanations=scorer.explanations(scored),
            status=Status("plain", f"Scored on {text.storable(recipe.data.path)}", _ONLY_SCORED),
            trained_on=trained_on,
        )
        output_files.write(report, page.render(run).encode(), "report")
    number = evaluation.left_out + evaluation.leaked if has_list else None
    return EvaluationResult(evaluation, files.absolute(model), number, unknown, report)


def _as_the_model_reads(recipe: Recipe, card: ModelCard) -> Data:
    """Fills in what the model's own data had, where the recipe doesn't say."""
    data = recipe.data.with_boxes_as(card.box_reading)
    own: dict[str, Any] = {"bit_depth": card.bit_depth or 16, "voc_origin": card.voc_origin}
    own |= {"exclude": card.reading.exclude, "rename": card.rename}
    changes = {key: value for key, value in own.items() if key not in data.model_fields_set}
    changes |= {"features": card.features_as_read(data.features), "inputs": tuple(card.inputs)}
    if card.reading.map and not data.map:
        raise InputError(
            f"This model's records passed through data.map ({card.reading.map}), which is no part "
            "of the model. Give its recipe as the target, with --set data.path=FOLDER."
        )
    if not data.targets and (card.kind == "records" or card.has_outputs):
        changes["targets"] = tuple(Target(label=h.label, task=h.task) for h in card.heads)
    return data.model_copy(update=changes | {"holdout": None, "merge_val": False})


def _ingest(recipe: Recipe, workspace: Workspace, model: str, folder: str) -> tuple[Manifest, int]:
    """Stores the examples in `folder`. Also returns how many it left out as trained on."""
    card = ModelCard.load(model)
    data = _as_the_model_reads(recipe, card)
    source = open_source(data, recipe.code_folder)
    if isinstance(source, ImageSource) != (card.kind == "images"):
        raise InputError(f"The model takes {card.kind}, and {data.path} holds none.")
    if not isinstance(source, ImageSource):
        return source.ingest(folder, folder, Workers()), 0
    # Only those that name their image by content, since these may be other files with like names.
    rows = correcting.in_force(data, workspace.folder)
    listing = replace(source.listing, corrections=[r for r in rows if r.digest or data.corrections])
    overview = ingestion.survey(listing, data, None, Workers(), rendering=card.rendering)
    reader = Reader.of(listing, data)
    for item in (item for item in listing.used if item.bands > RGBA_BANDS):
        try:  # What `predict` and `serve` refuse must not count in a score.
            card.picture(reader.read(item)[0], data.limits.pixels)
        except UnusableFileError as error:
            item.set_aside("quarantined", str(error)).split = None
    # The model's own way with pixels stands, so no choice is offered. But it may explain a score.
    of_pixels = pixels.doubts(listing.used, data, overview.bit_depth, overview.rendering)
    overview.doubts = listing.doubts + [Doubt.of(own.message, own.paths) for own in of_pixels]
    trained_on, skipped = set(seen.load_trained_on(extra(model)).tolist()), 0
    for item in listing.used:
        if seen.hashes([str(item.digest)]).item() in trained_on:
            skipped += len(item.boxes) if card.cuts_boxes and item.boxes else 1
            item.set_aside("left_out", "was trained on").split = None
    return ingestion.store(listing, data, overview, folder, Workers()), skipped


def _of_known_classes(scored: Scored) -> tuple[Scored, dict[str, int]]:
    """Counts the examples of classes that the model lacks, and leaves out all but defects."""
    tables, unknown = dict(scored.tables), dict[str, int]()
    for head in (head for head in scored.card.heads if head.task == "classification"):
        rows = tables[head.name]
        is_known = rows.label.isin(head.classes)
        tables[head.name] = rows if scored.card.passing_of(head) else rows[is_known]
        unknown |= rows.label[~is_known].value_counts().sort_index().to_dict()
    return replace(scored, tables=tables), unknown


def _listed(unknown: dict[str, int]) -> str:
    return some((f"{name} ({size:,})" for name, size in unknown.items()), 10)


def _nothing_to_score(
    recipe: Recipe, manifest: Manifest, skipped: int, unknown: dict[str, int] | None = None
) -> InputError:
    causes = [f"It was trained on {count(skipped, 'example')} there."] * bool(skipped)
    causes += [f"It doesn't know the classes {_listed(unknown)}."] if unknown else []
    causes += _unusable(manifest)
    cause = " ".join(causes) or "Each example is unusable, was trained on, or is a copy of one."
    hint = " If those are no classes, look for drift with --no-labels." * bool(unknown)
    return InputError(f"{recipe.data.path} has nothing to score the model on. {cause}{hint}")


def _unusable(manifest: Manifest) -> list[str]:
    bad = [f"{r['path']} {r['reason']}" for r in manifest.rows("quarantined", ["path", "reason"])]
    return [f"{count(len(bad), 'file')} can't be used: {some(bad)}."] if bad else []


def _remarks(
    manifest: Manifest, unknown: dict[str, int], has_list: bool, card: ModelCard
) -> list[str]:
    remarks = [f"{doubt.message} {some(doubt.paths)}" for doubt in manifest.overview.doubts]
    remarks += _unusable(manifest)
    if unknown and card.passing:
        good = some(card.passing.good)
        remarks.append(f"Counted as defects, since the good class is {good}: {_listed(unknown)}.")
    elif unknown:
        remarks.append(f"Left out, since the model doesn't know their class: {_listed(unknown)}.")
    if kept := sum(keeping.is_kept(row["path"]) for row in manifest.rows("used", ["path"])):
        remarks.append(
            f"`serve --keep` chose {count(kept, 'photo')} here for failing or being in doubt, so "
            "these figures aren't those of ordinary photos."
        )
    if not has_list:
        remarks.append(
            "An exported model has no list of what it was trained on. Any such examples in this "
            "data flatter its score."
        )
    return remarks
