"""Runs the pipeline as far as the label audit, and makes the queue of a review."""

from components.core.artifacts.findings import AuditResult
from components.core.artifacts.label_audit import LabelAudit, Question
from components.core.artifacts.manifest import LABEL_CONFLICT, Manifest
from components.core.errors import InputError, TooFewLabelsError
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.recipe.training import Model
from components.core.storage import files
from components.example_gen import corrections
from components.validator.labels.examples import EmbeddedExamples
from cropline.review import new_photos
from cropline.review.decisions import Decisions
from cropline.review.finding import Catalogue
from cropline.review.pictures import Pictures
from cropline.review.session import Choices, Session
from cropline.review.training import Outputs
from pipelines import local
from pipelines.result import Observer
from pipelines.workspace import Workspace


def prepare(
    recipe: Recipe,
    workspace: Workspace,
    new_folder: str | None,
    observer: Observer,
    outputs: Outputs | None = None,
) -> Session:
    """`new_folder` has photos to label. Without it, the queue is that of the label audit.

    `outputs` are those of a run that has just ended. If it audited its labels, none is started.
    """
    recipe, pictures = _with_embeddings(recipe), Pictures(recipe.data.limits)
    examples: EmbeddedExamples | None = None
    manifest: Manifest | None = None
    questions: list[Question] = []
    table = corrections.location(recipe.data, workspace.folder)
    decisions = Decisions(table, workspace.folder, pictures)
    decisions.create_table()
    try:
        if not outputs or "label_audit" not in outputs:
            outputs = local.run(
                recipe, workspace, until="label_audit", observer=observer, ignores_limits=True
            ).outputs
        if new_folder and _is_unsorted(outputs, recipe, new_folder):
            raise TooFewLabelsError(f"{new_folder} has one class.")
    except TooFewLabelsError:
        if new_folder is None:
            raise
        log.info("There are no labels to learn from yet, so the photos are grouped by likeness.")
        if recipe.model.uses_statistics:
            recipe = recipe.model_copy(update={"model": Model()})
    else:
        if "label_audit" not in outputs:
            raise InputError("review is for images, and these examples are feature records.")
        examples = EmbeddedExamples(
            outputs["transformed_examples"], outputs["embeddings"], recipe.training
        )
        manifest = Manifest.load(outputs["examples"])
        pictures.add_examples(outputs["examples"], manifest, recipe.data)
        questions = LabelAudit.load(outputs["label_audit"]).queue
    heads = examples.heads if examples else []
    if new_folder:
        if len(recipe.outputs) > 1 or (recipe.outputs and not heads):
            raise InputError("--new labels photos for one output of classes or tags, and no other.")
        questions = new_photos.questions(
            new_folder, workspace.pinned(recipe), workspace, examples, pictures
        )
        decisions.copy_missing_photos()
    elif manifest:
        pictures.unreadable += _quarantined(manifest)
    choices = {h.column: Choices(names=h.classes, are_tags=h.task == "multi_label") for h in heads}
    catalogue = Catalogue(pictures, workspace.folder, examples, manifest)
    return Session(questions, choices, pictures, decisions, catalogue, is_new=bool(new_folder))


def _quarantined(manifest: Manifest) -> list[str]:
    """Says why each file is set aside, but for the conflicts, which are in the queue."""
    rows = manifest.rows("quarantined", ["path", "reason", "cause"])
    return [f"{row['path']} {row['reason']}" for row in rows if row["cause"] != LABEL_CONFLICT]


def _is_unsorted(outputs: Outputs, recipe: Recipe, new_folder: str) -> bool:
    """Says whether the photos to label are the data itself, whose one class is then no label."""
    is_same = files.absolute(new_folder) == files.absolute(recipe.data.path)
    return is_same and len(AuditResult.load(outputs["audit"]).class_counts) == 1


def _with_embeddings(recipe: Recipe) -> Recipe:
    """Returns a recipe that has an Embedder. Nothing is trained with it."""
    if recipe.training.uses_embeddings:
        return recipe
    model = Model()
    if recipe.model.frozen:
        model = recipe.model.model_copy(update={"embeddings": "auto"})
    log.info("The review uses the embeddings of %s, frozen.", model.backbone)
    return recipe.model_copy(update={"model": model, "augment": None})
