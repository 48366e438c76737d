"""The report's charts, as data URLs. They hold none of the user's names, which stay text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from components.core.artifacts.evaluation import Confusion, DecisionScore, PassScore
from components.core.artifacts.summary import LearningCurve

_BLUE, _GREY, _GREEN = "#1f66c1", "#8a94a3", "#18794e"
_MOST_POINTS = 4000


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _axes(x: str, y: str) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4, 3.0))
    figure.subplots_adjust(left=0.17, right=0.97, bottom=0.16, top=0.96)
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Any) -> str:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return data_url("svg+xml", buffer.getvalue())


def curve(history: Sequence[dict[str, float]], metric: str, best_epoch: int) -> str:
    axes = _axes("epoch", "")
    epochs = [logs["epoch"] for logs in history]
    for key, label, colour in ((metric, "train", _GREY), (f"val_{metric}", "val", _BLUE)):
        if key in history[-1]:
            values = [logs.get(key, np.nan) for logs in history]
            axes.plot(epochs, values, color=colour, label=label, marker="o" * (len(epochs) < 10))
    axes.axvline(best_epoch, color=_GREEN, linestyle=":", label="exported")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    return _finished(axes)


def learning_curve(curve: LearningCurve) -> str:
    axes = _axes("training examples", "")
    axes.plot(curve.examples, curve.scores, color=_BLUE, marker="o")
    axes.set_xscale("log")
    axes.set_xticks(curve.examples, [f"{size:,}" for size in curve.examples])
    axes.minorticks_off()
    return _finished(axes)


def calibration(bins: pd.DataFrame) -> str:
    axes = _axes("score", "share that is right")
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    areas = 14 + 260 * bins["size"] / bins["size"].max()
    axes.scatter(bins.score, bins.right, s=areas, color=_BLUE, alpha=0.75, clip_on=False)
    axes.set(xlim=(0, 1.04), ylim=(0, 1.06))
    return _finished(axes)


def accuracy_against_share_answered(rows: pd.DataFrame, decisions: DecisionScore) -> str:
    """Draws what answering only the surest examples would give, and what the model does."""
    right = (rows.label == rows.likeliest).to_numpy()[np.argsort(-rows.score, kind="stable")]
    sizes = np.unique(np.linspace(1, len(right), 300).astype(int))
    axes = _axes("share answered", "accuracy of the answers")
    axes.plot(sizes / len(right), right.cumsum()[sizes - 1] / sizes, color=_BLUE)
    for target in (target for target in decisions.targets if target.metric == "accuracy"):
        axes.axhline(target.wanted, color=_GREY, linestyle=":", label="target")
    style = {"color": _GREEN, "zorder": 3, "label": "this model"}
    axes.scatter([decisions.answered], [decisions.accuracy or 0], **style)
    axes.legend(frameon=False)
    return _finished(axes)


def caught_against_false_alarms(rows: pd.DataFrame, score: PassScore) -> str:
    """Draws what each threshold would give, and what the model's own does."""
    from sklearn.metrics import roc_curve

    # An unknown image fails at any threshold.
    scores = rows.defect_score.mask(rows.abstained == "unknown", rows.defect_score.max() + 1)
    alarms, caught, _ = roc_curve(rows.is_defect, scores)
    axes = _axes("good parts that fail", "defects that are caught")
    axes.plot(alarms, caught, color=_BLUE, clip_on=False)
    point = score.false_alarms.share, score.caught.share
    style = {"color": _GREEN, "zorder": 3, "clip_on": False}
    axes.scatter(*point, label="this model, with 95% intervals", **style)
    axes.hlines(point[1], *score.false_alarms.interval, linewidth=1, **style)
    axes.vlines(point[0], *score.caught.interval, linewidth=1, **style)
    # The scale widens the low rates, where a line works.
    axes.set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.01, 0.05, 0.1, 0.2, 0.5, 1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    axes.figure.subplots_adjust(right=0.94)
    axes.legend(frameon=False, loc="lower right")
    return _finished(axes)


def predicted_against_actual(rows: pd.DataFrame) -> str:
    shown = rows.sample(min(len(rows), _MOST_POINTS), random_state=0)
    axes = _axes("actual", "predicted")
    ends = shown.actual.min(), shown.actual.max()
    axes.plot(ends, ends, color=_GREY, linestyle=":")
    opacity = max(0.15, min(0.8, 200 / len(shown)))
    style = {"s": 9, "color": _BLUE, "alpha": opacity, "linewidths": 0, "rasterized": True}
    axes.scatter(shown.actual, shown.predicted, **style)
    if 0 < 100 * ends[0] < ends[1] and shown.predicted.min() > 0:
        axes.set(xscale="log", yscale="log")
    return _finished(axes)


def confusion_map(confusion: Sequence[Confusion], classes: Sequence[str]) -> str:
    """Draws a large confusion matrix with a pixel for each cell."""
    place = {name: number for number, name in enumerate(classes)}
    side = min(len(classes), 2000)
    counts = np.zeros((side, side))
    for label, predicted, number in confusion:
        counts[place[label] * side // len(classes), place[predicted] * side // len(classes)] += (
            number
        )
    depth = np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(1))[..., np.newaxis]
    buffer = io.BytesIO()
    Image.fromarray((255 - depth * (224, 153, 62)).astype(np.uint8)).save(buffer, "PNG")
    return data_url("png", buffer.getvalue())
