"""Fills the report's template. The page is one file, and asks nothing of the network."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html import escape
from importlib import metadata
from typing import Any

import jinja2
import pandas as pd

from components.core.artifacts.evaluation import Evaluation, OutputScore
from components.core.artifacts.explanations import Explanation
from components.core.artifacts.findings import AuditResult, Finding
from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.summary import TrainingSummary
from components.core.features.heads import Head
from components.core.images.geometry import Box
from components.core.inference import pass_or_fail
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS, classification
from components.core.progress import duration, log
from components.core.recipe.metrics import MEANINGS, direction_of
from components.core.report import charts, reasons
from components.core.report.pictures import Pictures, thumbnail
from components.core.report.status import Status
from components.core.storage import files

_MISTAKES = 18
_PAIRS = 10
_CLASSES_IN_A_TABLE = 20
_CASES_WITH_PICTURES = 8
_PICTURES_OF_A_CASE = 3
_CROPPED_IMAGES = 4
_CROPS_OF_AN_IMAGE = 6
_LIBRARIES = "cropline tfx tensorflow keras keras-hub apache-beam ml-metadata numpy pillow".split()
_STOPPED = Status(
    "bad", "Stopped by the data audit", "No model was trained.", "Mend what is named below."
)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("components.core.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "figure": lambda value: (
        f"{value:.3f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:,.4g}"
    ),
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "duration": duration,
    "direction": direction_of,
    "learning_curve": charts.learning_curve,
}


@dataclass(frozen=True)
class Run:
    """All that a report shows. A run that the Validator stopped has no evaluation."""

    examples: str
    manifest: Manifest
    audit: AuditResult | None
    evaluation: Evaluation | None = None
    scored: Scored | None = None
    training: TrainingSummary | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    recipe: str = ""
    labels: LabelAudit | None = None
    explanations: dict[int, Explanation] = field(default_factory=dict)  # By example.
    status: Status = _STOPPED
    trained_on: Pictures | None = None  # For a model that is scored on other data than its own.


def write(path: str, run: Run) -> None:
    """Writes the report. A failure to draw it is only a warning, since the verdict is stored."""
    try:
        html = render(run)
    except Exception as error:
        message = f"The report can't be drawn: {type(error).__name__}: {error}"
        log.warning("%s", message)
        html = "<!doctype html><meta charset=utf-8><title>cropline</title>"
        html += f"{run.status.html}<p>{escape(message)}"
    files.write(path, html.encode())


def render(run: Run) -> str:
    pictures = Pictures(run.examples, run.manifest)
    cuts_boxes = run.scored.card.cuts_boxes if run.scored else run.manifest.overview.cuts_boxes
    return _TEMPLATES.get_template("report.html").render(
        **vars(run),
        meanings=MEANINGS,
        outputs=list(_outputs(run, pictures)),
        verdicts=_verdicts(run, pictures),
        curves=_curves(run),
        thumbnails=_thumbnails(
            [f for part in (run.audit, run.labels) if part for f in part.findings], pictures
        ),
        cases_with_pictures=_CASES_WITH_PICTURES,
        crops=list(_crops(pictures)) if cuts_boxes else [],
        shown=run.audit.shown if run.audit else str,
        versions={"Python": platform.python_version(), **dict(_versions())},
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def render_explanations(explained: list[dict[str, Any]]) -> str:
    """Each has what `reasons.drawn` gives, its `answer` and its `place`."""
    return _TEMPLATES.get_template("explanations.html").render(explained=explained, shown=str)


def render_drift(**shown: Any) -> str:
    """Fills the report on photos without labels."""
    return _TEMPLATES.get_template("drift.html").render(**shown)


def _versions() -> Iterator[tuple[str, str]]:
    for name in _LIBRARIES:
        for package in metadata.distributions(name=name):
            yield name, package.version


def _curves(run: Run) -> dict[str, str]:
    if (training := run.training) is None or not training.history:
        return {}
    names = [training.monitor.removeprefix("val_"), "loss"]
    if run.scored and run.evaluation:
        scores = run.evaluation.outputs.items()
        names += [run.scored.head(name).named(score.main_metric) for name, score in scores]
    logged = (name for name in dict.fromkeys(names) if name in training.history[-1])
    history = [{"epoch": 0.0, **training.start}] * bool(training.start) + training.history
    return {name: charts.curve(history, name, training.best_epoch) for name in logged}


def _outputs(run: Run, pictures: Pictures) -> Iterator[dict[str, Any]]:
    if run.evaluation is None or run.scored is None:
        return
    for name, score in run.evaluation.outputs.items():
        rows = run.scored.unseen(head := run.scored.head(name))
        details = _DETAILS[head.task](head, score, rows)
        worst = TASKS[head.task].mistakes(head, rows)
        is_explained = head == run.scored.card.heads[0] and not run.scored.card.passing
        # A model of good parts alone names no other class, so its classes have nothing to show.
        has_classes = not (score.pass_or_fail and head.width == 1)
        shown = _illustrated(worst, run, pictures, is_explained) if has_classes else []
        yield {
            "head": head,
            "score": score,
            "mistakes": shown,
            "has_classes": has_classes,
        } | details


def _verdicts(run: Run, pictures: Pictures) -> dict[str, Any] | None:
    """Returns what is shown of a model that passes or fails parts."""
    score = run.evaluation and run.evaluation.pass_or_fail
    if not (score and run.scored and (passing := run.scored.card.passing)):
        return None
    rows = run.scored.unseen(run.scored.head(passing.output))
    return {
        "trade": score.auroc_interval and charts.caught_against_false_alarms(rows, score),
        "missed": _illustrated(pass_or_fail.missed(rows), run, pictures, True),
        "false_alarms": _illustrated(pass_or_fail.false_alarms(rows), run, pictures, True),
    }


def _illustrated(
    mistakes: pd.DataFrame, run: Run, pictures: Pictures, is_explained: bool
) -> list[dict[str, Any]]:
    """Returns the first rows, each with its `reasons` if the run has them, or else a `picture`."""
    rows: list[dict[str, Any]] = mistakes.head(_MISTAKES).to_dict("records")
    known = run.explanations if is_explained else {}
    first = {row["example"]: row for row in rows[::-1] if row["example"] in known}
    explained, training = [known[number] for number in first], run.trained_on or pictures
    drawn = reasons.drawn(explained, training, run.scored.card) if run.scored else []
    for row, own in zip(first.values(), drawn, strict=True):
        row["reasons"] = own
    others = [row for row in rows if "reasons" not in row]
    sources = pictures.records(row["path"] for row in others)
    for row in others:
        source = sources.get(row["path"])
        box = Box("", *(row[corner] for corner in Box._fields[1:])) if source else None
        row |= {"reasons": None, "picture": source and thumbnail(source.image, box)}
    return rows


def _classification(head: Head, score: OutputScore, rows: pd.DataFrame) -> dict[str, Any]:
    classes = sorted({name for pair in score.confusion for name in pair[:2]})
    if head.is_ordered:
        classes = [*head.classes, *(name for name in classes if name not in head.classes)]
    confused = (pair for pair in score.confusion if pair.label != pair.predicted)
    is_large = len(classes) > _CLASSES_IN_A_TABLE
    return {
        "classes": classes,
        "matrix": {(label, predicted): number for label, predicted, number in score.confusion},
        "map": charts.confusion_map(score.confusion, classes) if is_large else None,
        "pairs": sorted(confused, key=lambda pair: -pair.number)[:_PAIRS],
        "calibration": charts.calibration(classification.calibration_bins(rows)),
        "coverage": score.decisions
        and charts.accuracy_against_share_answered(rows, score.decisions),
    }


_DETAILS: dict[str, Callable[[Head, OutputScore, pd.DataFrame], dict[str, Any]]] = {
    "classification": _classification,
    "multi_label": lambda head, score, rows: {},
    "regression": lambda head, score, rows: {"scatter": charts.predicted_against_actual(rows)},
}


def _thumbnails(findings: list[Finding], pictures: Pictures) -> dict[str, str]:
    cases = (case for finding in findings for case in finding.files[:_CASES_WITH_PICTURES])
    wanted = {name: name.partition("\0") for case in cases for name in case[:_PICTURES_OF_A_CASE]}
    sources = pictures.records(path for path, _, _ in wanted.values())
    return {
        name: thumbnail(sources[path].image, Box.from_text(box), side=128)
        for name, (path, _, box) in wanted.items()
        if path in sources
    }


def _crops(pictures: Pictures) -> Iterator[dict[str, Any]]:
    for source in pictures.first_with_boxes(_CROPPED_IMAGES):
        boxes = source.boxes[:_CROPS_OF_AN_IMAGE]
        yield {
            "path": source.path,
            "picture": thumbnail(source.image, marked=source.boxes, side=360),
            "crops": [(box.label, thumbnail(source.image, box, side=96)) for box in boxes],
        }
