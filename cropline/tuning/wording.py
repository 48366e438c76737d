"""The trials in words, and as a table."""

import json
from typing import Any

from components.core.errors import count
from components.core.progress import aligned, duration
from cropline.tuning.trials import Settings, Trial

Row = dict[str, Any]
_METRICS_SHOWN = 2


def of_settings(settings: Settings) -> str:
    shown = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
    return ", ".join(f"{key}={value}" for key, value in shown.items()) or "your recipe"


def of_trial(trial: Trial, is_earlier: bool) -> str:
    name = of_settings(trial.settings) + f", on {trial.subset} examples" * bool(trial.subset)
    if trial.state != "done" or not trial.cost:
        return f"{name}: {trial.state}. {trial.reason}"
    metric, value = next(iter(trial.metrics.items()))
    when = "tried before" if is_earlier else duration(trial.seconds)
    return f"{name}: {metric} {value:.4g}, {trial.cost.latency_ms:.3g} ms ({when})"


def of_result(result: Row) -> list[str]:
    trials = result["trials"]
    metrics = next(list(row["metrics"])[:_METRICS_SHOWN] for row in trials if row["chosen"])
    table = [["", "", *metrics, "scored on", "ms", "MB", "took", "against the best", "settings"]]
    for number, row in enumerate(trials, 1):
        figures = [
            f"{row['metrics'][name]:.4f}" if name in row["metrics"] else "" for name in metrics
        ]
        costs = (
            f"{row[key]:,.1f}" if row[key] is not None else ""
            for key in ("latency_ms", "megabytes")
        )
        scored = (
            f"{row['examples']:,}" + " (subset)" * bool(row["subset"]) if row["examples"] else ""
        )
        unjudged = "too few examples" if row["state"] == "done" else row["state"]
        verdict = {True: "within chance", False: "worse", None: unjudged}[row["within_chance"]]
        ends = duration(row["seconds"]), verdict, of_settings(row["settings"])
        table.append(["*" * row["chosen"], str(number), *figures, scored, *costs, *ends])
    lines = aligned(table, right=[1, *range(2, len(metrics) + 6)])
    for number, row in enumerate(trials, 1):
        lines += [f"{number}: {row['reason']}"] * (row["state"] == "failed")
    return [*lines, "", *_conclusion(result)]


def _conclusion(result: Row) -> list[str]:
    chosen = next(row for row in result["trials"] if row["chosen"])
    own = next(
        (
            row
            for row in result["trials"]
            if not row["settings"] and row["state"] == "done" and row["subset"] == chosen["subset"]
        ),
        None,
    )
    lines = [f"* The fastest that is within chance of the best: {of_settings(chosen['settings'])}."]
    if own is None:
        lines.append("Your recipe as it is has no score to compare with: see its row.")
    elif own is not chosen:
        score = "within chance of" if own["within_chance"] else "better than"
        speed = chosen["latency_ms"] / own["latency_ms"]
        lines.append(f"It is {score} your recipe, at {speed:.2f} times its latency.")
    if left := sum(row["state"] in ("no time", "unfinished") for row in result["trials"]):
        lines.append(
            f"{count(left, 'trial')} didn't fit in the time. The same command goes on from here."
        )
    return lines
