"""Draws each trial's score against its latency."""

import io
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

_BLUE, _GREY, _GREEN = "#1f66c1", "#8a94a3", "#18794e"


def png(trials: list[dict[str, Any]]) -> bytes:
    """The numbers are the table's."""
    done = {n: row for n, row in enumerate(trials, 1) if row["state"] == "done"}
    metric = next(iter(next(iter(done.values()))["metrics"]))
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "on few examples": (
            lambda row: row["subset"] or row["within_chance"] is None,
            {"facecolors": "none", "edgecolors": _GREY},
        ),
        "worse": (lambda r: not r["subset"] and r["within_chance"] is False, {"color": _GREY}),
        "within chance of the best": (
            lambda row: not row["subset"] and row["within_chance"],
            {"color": _BLUE},
        ),
        "chosen": (lambda row: row["chosen"], {"color": _GREEN, "marker": "*", "s": 220}),
    }
    for label, (belongs, style) in kinds.items():
        if points := [(r["latency_ms"], r["metrics"][metric]) for r in done.values() if belongs(r)]:
            axes.scatter(*zip(*points, strict=True), label=label, **style)
    numbers: dict[tuple[float, float], list[str]] = {}
    for number, row in done.items():
        numbers.setdefault((row["latency_ms"], row["metrics"][metric]), []).append(str(number))
    for point, own in numbers.items():
        axes.annotate(", ".join(own), point, xytext=(8, -3), textcoords="offset points", size=8)
    axes.set(xlabel="latency for one example, in ms", xscale="log", xmargin=0.1)
    axes.set_ylabel(metric, parse_math=False)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(FuncFormatter(lambda *_: ""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=len(kinds))
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()
