"""Formats the results of the workspace commands."""

import json
from collections import Counter
from typing import Any

from components.core.errors import count, some
from components.core.progress import aligned

Row = dict[str, Any]

_MOST_FILES = 5
_MOST_CLASSES = 20


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _settings(row: Row) -> dict[str, Any]:
    from components.core.recipe.loading import dotted
    from components.core.recipe.upgrading import from_metadata

    return dict(dotted(from_metadata(row["recipe"]))) if row["recipe"] else {}


def _data_changes(row: Row) -> str:
    if not (changes := row["data"]["changes"]):
        return "data"
    new = changes["new_classes"]
    parts = [
        f"+{count(changes['added'], 'photo')}" * bool(changes["added"]),
        f"-{count(changes['removed'], 'photo')}" * bool(changes["removed"]),
        f"{changes['relabelled']:,} relabelled" * bool(changes["relabelled"]),
        f"new {'class' if len(new) == 1 else 'classes'} {some(new)}" * bool(new),
    ]
    return ", ".join(filter(None, parts)) or "data"


def _changes(row: Row, earlier: list[Row]) -> str:
    # A run that ended early, such as a review's, must not hide a change from the next that trains.
    trained = (other for other in earlier if "trainer" in other["stages"])
    before = next(trained, earlier[0] if earlier else None)
    if not (before and before["recipe"] and row["recipe"]):
        return ""
    now, then = _settings(row), _settings(before)
    keys = (key for key in now | then if now.get(key) != then.get(key))
    changes = [f"{key}={now[key]}" if key in now else f"{key} unset" for key in keys]
    return some(
        [_data_changes(row)] * (row["data"]["digest"] != before["data"]["digest"]) + changes
    )


def _figures(row: Row) -> str:
    return some((f"{name} {row['metrics'][name]:.3f}" for name in row["main_metrics"]), 2)


def _verdict(row: Row) -> str:
    version = f" as {row['version']}" if row["verdict"].endswith("pushed") else ""
    return f"{row['verdict']}{version}"


def of_runs(rows: list[Row]) -> list[str]:
    """Oldest first, so that the newest stands by the prompt."""
    if not rows:
        return ["The workspace has no runs."]
    table = [["", "run", "started (UTC)", "data", "result", "verdict", "changed"]]
    notes: list[list[str]] = [[]]
    for place, row in reversed(list(enumerate(rows))):
        size = sum(row["data"]["sizes"].values())
        table.append(
            [
                "*" * row["in_service"],
                row["run"],
                row["started"][:16].replace("T", " "),
                f"{size:,}" if size else "",
                _figures(row),
                _verdict(row),
                _changes(row, rows[place + 1 :]),
            ]
        )
        accepted = [f"Accepted: {row['accepted']}"] * bool(row["accepted"])
        notes.append(row["refusals"][:1] * (row["verdict"] == "refused") + accepted)
    lines = []
    for line, own in zip(aligned(table), notes, strict=True):
        lines += [line, *(f"      {note}" for note in own)]
    legend = [
        f"* its model is in service, as version {row['in_service_as']}"
        + f", by a rollback to version {row['restores']}" * bool(row["restores"])
        for row in rows
        if row["in_service"]
    ]
    return [*lines, *legend[:1]]


def of_comparison(result: Row) -> list[str]:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.4f}"

    def setting(value: Any) -> str:
        return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)

    rows, moved = result["runs"], list(result["recall"].items())
    sizes = (", ".join(f"{s} {n:,}" for s, n in row["data"]["sizes"].items()) for row in rows)
    table = [["run", *(row["run"] for row in rows)], ["verdict", *map(_verdict, rows)]]
    table.append(["data", *sizes])
    for title, lines, shown in (
        ("settings that differ", list(result["settings"].items()), setting),
        ("metrics", list(result["metrics"].items()), figure),
        ("recall of the classes that moved", moved[:_MOST_CLASSES], figure),
    ):
        table += [[""] * len(table[0]), [title, "none" * (not lines), *[""] * (len(rows) - 1)]]
        table += [[f"  {name}", *map(shown, values)] for name, values in lines]
    more = len(moved) - _MOST_CLASSES
    notes = [f"  and {more:,} more, which --json lists"] * (more > 0)
    if len({row["data"]["digest"] for row in rows}) > 1:
        notes += ["", "The data differs, so the metrics may be of different examples."]
    return [*aligned(table), *notes]


def of_trace(trace: Row) -> list[str]:
    restores = f", a rollback to version {trace['restores']}" * bool(trace["restores"])
    lines = [f"Version {trace['version']}{restores}: {trace['folder']}"]
    if row := trace["run"]:
        first, *rest = row["recipe"].strip().split("\n")
        lines += [
            f"Run:     {row['run']}, {_verdict(row)}. {_figures(row)}",
            f"Data:    {row['data']['path']}",
            f"Recipe:  {first}",
            *(f"         {line}" for line in rest),
        ]
    splits = Counter(entry["split"] for entry in trace["files"])
    lines.append(f"Files:   {', '.join(f'{s} {n:,}' for s, n in splits.items()) or 'pruned'}")
    lines += [f"    {entry['path']} ({entry['split']})" for entry in trace["files"][:_MOST_FILES]]
    more = len(trace["files"]) - _MOST_FILES
    return lines + [f"    and {more:,} more, which --json lists"] * (more > 0)


def of_rollback(row: Row) -> list[str]:
    if row["held"]:
        return [
            f"The model of version {row['restores']} is in service again, as version "
            f"{row['version']}.",
            "Runs push nothing until `cropline rollback --release`.",
        ]
    return ["Released: runs may push again." if row["version"] else "No rollback was holding."]


def of_pruning(row: Row) -> list[str]:
    removed, is_dry = row["removed"], row["dry_run"]
    nouns = {
        kind: (f"folder of {kind}", f"folders of {kind}") for kind in ("checkpoints", "embeddings")
    }
    parts = [count(len(v), *nouns.get(kind, [kind[:-1]])) for kind, v in removed.items() if v]
    kept = f"Versions kept: {', '.join(map(str, row['kept_versions'])) or 'none'}."
    if not parts:
        return [f"There is nothing to remove. {kept}"]
    message = f"{'Would free' if is_dry else 'Freed'} {_size(row['bytes'])}: {', '.join(parts)}."
    paths = [path for group in removed.values() for path in group] * is_dry
    return [*paths, f"{message} {kept}"]


def of_export(row: Row) -> list[str]:
    written = f"Wrote version {row['version']} ({_size(row['bytes'])}):"
    lines = [written, *(f"    {path}" for path in row["files"])]
    if not row["metrics"]:
        return [*lines, "It wasn't scored: the workspace has no examples to do that on."]
    table = [[f"On {row['examples']:,} {row['counts']} of {row['split']}", "exported", "original"]]
    for name, value in row["metrics"].items():
        table.append([name, f"{value:.4f}", f"{row['original_metrics'][name]:.4f}"])
    return [*lines, *aligned(table)]
