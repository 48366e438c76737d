"""Fills the report's template. The page is one file, and asks nothing of the network."""

import base64
import io

import jinja2

from components.evaluator.evaluation import Evaluation
from components.trainer.summary import TrainingSummary
from components.validator.findings import AuditResult

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("components.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    audit: AuditResult | None,
    evaluation: Evaluation | None = None,
    training: TrainingSummary | None = None,
) -> str:
    """Without an evaluation, it is the report of a run that the Validator stopped."""
    curves = (
        [
            _curve(training, name)
            for name in dict.fromkeys([training.monitor.removeprefix("val_"), "loss"])
        ]
        if training
        else []
    )
    return _TEMPLATES.get_template("report.html").render(
        audit=audit,
        evaluation=evaluation,
        training=training,
        curves=curves,
        shown=audit.shown if audit else str,
    )


def _curve(training: TrainingSummary, metric: str) -> tuple[str, str]:
    """The metric's name, and its chart as base64 SVG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6, 2.8))
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.17, top=0.96)
    axes = figure.subplots()
    epochs = [logs["epoch"] for logs in training.history]
    for key, label, colour in ((metric, "train", "#8a94a3"), (f"val_{metric}", "val", "#1f66c1")):
        if key in training.history[0]:
            marker = "o" if len(epochs) < 10 else ""
            axes.plot(
                epochs,
                [logs[key] for logs in training.history],
                color=colour,
                label=label,
                marker=marker,
            )
    axes.axvline(training.best_epoch, color="#18794e", linestyle=":", label="exported")
    axes.set_xlabel("epoch")
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return metric, base64.b64encode(buffer.getvalue()).decode()
