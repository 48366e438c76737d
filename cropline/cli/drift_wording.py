"""Formats a drift for the terminal."""

from collections.abc import Iterator

from components.core.drift import wording
from components.core.drift.comparison import Output
from components.core.progress import aligned
from cropline.unlabelled import DriftResult

_MOST_CLASSES = 10


def lines(result: DriftResult) -> Iterator[str]:
    drift = result.drift
    yield f"Drifted:  {'Yes' if drift.drifted else 'No'}. {wording.verdict(drift)}"
    if cause := wording.cause(drift):
        yield f"{'Cause:' if drift.drifted else 'Changed:':9} {cause}"
    rows = [
        ["", "these", "held out"],
        ["examples", f"{drift.examples:,}", f"{drift.held_out_examples:,}"],
    ]
    rows += [["failed", *wording.figures(own)] for own in drift.answers if own.name == "failed"]
    for name, output in drift.outputs.items():
        prefix = f"{name}: " * (len(drift.outputs) > 1)
        rows += [
            [prefix + title, f"{now:.1%}", f"{then:.1%}"] for title, now, then in _figures(output)
        ]
    yield from (f"{'':9} {line}" for line in aligned(rows, right=(1, 2)))
    yield from (f"Warning: {statement}" for statement in result.warnings)
    if advice := wording.advice(drift):
        yield f"Next:     {advice}"


def _figures(output: Output) -> Iterator[tuple[str, float, float]]:
    """Yields each figure's title and its two values. Of many classes, those that moved most."""
    now, then = output.shares, output.held_out
    yield "unknown", now.unknown, then.unknown
    if output.estimated_accuracy is not None and output.accuracy is not None:
        yield "unsure", now.unsure, then.unsure
        yield "accuracy, estimated", output.estimated_accuracy, output.accuracy
    shares = [(f"class {n}", now.class_shares[n], then.class_shares[n]) for n in output.classes]
    yield from sorted(shares, key=lambda row: -abs(row[1] - row[2]))[:_MOST_CLASSES]
