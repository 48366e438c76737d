"""Formats audits and runs for the terminal."""

import os
from collections.abc import Iterator

from components.core.artifacts.evaluation import DecisionScore, Evaluation, PassScore, stated_chance
from components.core.artifacts.findings import AuditResult, Finding
from components.core.errors import count
from components.core.inference.predictions import FAILED
from components.core.progress import aligned, duration
from components.core.storage import files
from cropline.cli.terminal import screen
from pipelines.result import Observer, RunResult

_MOST_CLASSES = 40
_MOST_SLICES = 3
_MOST_TARGETS = 10


def short(path: str) -> str:
    """Returns a path relative to the working directory, if it lies below that."""
    return path if files.is_url(path) else path.removeprefix(os.getcwd().rstrip("/") + "/")


def _by_split(numbers: dict[str, int]) -> str:
    return ", ".join(f"{split} {number:,}" for split, number in numbers.items())


def headline(audit: AuditResult, with_splits: bool = True) -> str:
    splits = _by_split(audit.sizes) if with_splits else ""
    boxes = f" with {count(audit.boxes, 'box', 'boxes')}" if audit.boxes else ""
    classes = count(len(audit.class_counts), "class", "classes")
    examples = count(sum(audit.sizes.values()), audit.unit)
    held = f" in {classes}" if audit.class_counts else ""
    held += f" of {count(len(audit.features), 'feature')}" if audit.features else ""
    return f"{examples}{boxes}{held}, read as {audit.format}{': ' if splits else ''}{splits}."


def class_table(audit: AuditResult) -> list[str]:
    if not audit.class_counts:
        return aligned(list(audit.features.items()))
    rows = [["class", *audit.sizes, *["boxes"] * bool(audit.boxes)]]
    for name, counts in list(audit.class_counts.items())[:_MOST_CLASSES]:
        numbers = [*counts.values(), *[audit.box_counts.get(name, 0)] * bool(audit.boxes)]
        rows.append([audit.shown(name), *(f"{number:,}" for number in numbers)])
    lines = aligned(rows, right=range(1, len(rows[0])))
    more = len(audit.class_counts) - _MOST_CLASSES
    return lines + [f"and {more:,} more"] * (more > 0)


def tag_tables(audit: AuditResult) -> Iterator[list[str]]:
    for output, tags in audit.tag_counts.items():
        rows = [[f"tag ({output})", *audit.sizes]]
        rows += [[tag, *(f"{n:,}" for n in counts.values())] for tag, counts in tags.items()]
        more = len(tags) - _MOST_CLASSES
        lines = aligned(rows[: _MOST_CLASSES + 1], right=range(1, len(rows[0])))
        yield lines + [f"and {more:,} more"] * (more > 0)


def _findings(stage: str, result: RunResult) -> list[Finding]:
    if stage == "validator" and (audit := result.audit):
        return audit.findings
    return labels.findings if stage == "label_audit" and (labels := result.label_audit) else []


class StagePrinter(Observer):
    def started(self, stage: str, stages: list[str]) -> None:
        screen.say(f"[{stages.index(stage) + 1}/{len(stages)}] {stage}", "bold")
        screen.indent = "      "

    def finished(self, stage: str, result: RunResult) -> None:
        done = result.stages[stage]
        if stage == "validator" and (audit := result.audit):
            screen.say([headline(audit), *audit.notes])
        for finding in _findings(stage, result):
            screen.say(finding.lines(2) if done.state == "ran" else finding.message, "yellow")
        if stage == "transform" and (data := result.transformed) and data.cuts_boxes:
            screen.say(f"Crops: {_by_split(data.examples)}.")
        took = f"Done in {duration(done.seconds)}."
        screen.say(took if done.state == "ran" else "Nothing has changed.", "dim")
        screen.indent = ""


def verdict(result: RunResult) -> list[str]:
    damage = [f"The model in service can't be used: {result.damaged}"] * bool(result.damaged)
    return [*_outcome(result), *damage]


def _outcome(result: RunResult) -> list[str]:
    evaluation = result.evaluation
    if result.waiting:
        return [result.waiting]
    if evaluation is None:
        stage, done = list(result.stages.items())[-1]
        return [
            f"Stopped after {stage}, as asked.",
            *(f"{name}: {short(path)}" for name, path in done.outputs.items()),
        ]
    lines = [*figures(evaluation), *_comparisons(evaluation)]
    lines += [f"Warning: {statement}" for statement in evaluation.warnings]
    lines += [f"Not blessed: {refusal}" for refusal in evaluation.refusals]
    lines += [f"Accepted: {result.accepted}"] * bool(result.accepted)
    model = short(result.model) if result.model else None
    if not result.version or result.exit_status:
        why = f", since {result.withheld}" if result.withheld else ""
        why = ", as asked" if evaluation.blessed and "pusher" not in result.stages else why
        stays = f"; {f'{model} stays' if model else 'none is'} in service"
        model = f"not pushed{why}{'' if result.damaged else stays}"
    return [*lines, f"Model:    {model}", f"Report:   {short(str(result.report))}"]


def _comparisons(evaluation: Evaluation) -> Iterator[str]:
    for other in evaluation.comparisons[:1]:
        for name in (name for name in evaluation.summary().main_metrics if name in other.earlier):
            yield (
                f"Compared: {name} {other.candidate[name]:.3f}, against {other.earlier[name]:.3f} "
                f"for {other.name}, on {other.examples:,} {evaluation.counts}{other.without}"
            )
        for name, loss in other.possible_loss.items() if evaluation.blessed else ():
            test = stated_chance(other.p_values[name], other.level)
            if loss:
                yield f"{'':9} The test ({test}) could have missed a loss of {loss:.2g} in {name}"


def figures(evaluation: Evaluation) -> Iterator[str]:
    where = f"on {evaluation.examples:,} {evaluation.counts} of {evaluation.split}"
    if evaluation.left_out:
        where += f", less {evaluation.left_out:,} that it was trained on"
    if evaluation.leaked:
        where += f", less {evaluation.leaked:,} with a copy in train"
    for name, score in evaluation.outputs.items():
        metrics, main = score.metrics, score.main_metric
        if score.pass_or_fail:
            yield from _pass_or_fail(score.pass_or_fail, metrics, where)
        if score.pass_or_fail and len({pair.predicted for pair in score.confusion} - {FAILED}) < 2:
            continue  # A model that names only one class has no accuracy to speak of.
        if score.task == "classification":
            message = (
                f"Accuracy: {metrics['accuracy']:.3f} (balanced {metrics['balanced_accuracy']:.3f})"
            )
            message += f", kappa {metrics['kappa']:.3f}" if "kappa" in metrics else ""
        else:
            message = f"{main.upper() + ':':9} {metrics[main]:.4g}{'%' * (main == 'mape')}"
        yield f"{message} {f'for {name} ' * (len(evaluation.outputs) > 1)}{where}"
        if score.decisions:
            plain = score.decisions.metrics_without_rule.get("accuracy", 0)
            if plain > metrics.get("accuracy", 1):
                yield f"Cost:     without its targets, the accuracy would be {plain:.3f}"
            yield from _decisions(score.decisions)
    main = next(iter(evaluation.summary().main_metrics), "")
    for own in (own for own in evaluation.slices[:_MOST_SLICES] if main in own.metrics):
        lead = "Worst:" if own is evaluation.slices[0] else ""
        size = count(own.examples, evaluation.counts[:-1])
        yield f"{lead:9} {own.title}: {main} {own.metrics[main]:.3f} on {size}"


def _pass_or_fail(score: PassScore, metrics: dict[str, float], where: str) -> Iterator[str]:
    yield f"Parts:    {score.sentence}"
    for name, (low, high) in score.intervals.items():
        yield f"{'':9} {name} {metrics[name]:.3f} ({low:.3f} to {high:.3f}) {where}".rstrip()
        where = ""


def _decisions(score: DecisionScore) -> Iterator[str]:
    if score.answered < 1:
        right = "" if score.accuracy is None else f", with an accuracy of {score.accuracy:.3f}"
        others = {"unsure": score.unsure, "unknown": score.unknown}
        abstained = " and ".join(f"{share:.1%} {why}" for why, share in others.items() if share)
        yield f"Answers:  {score.answered:.1%}{right}; {abstained}"
    for target in score.targets[:_MOST_TARGETS]:
        if target.value is not None and not target.is_of_passing:
            low, high = target.interval
            figure = f"{target.value:.3f} ({low:.3f} to {high:.3f})"
            yield f"Target:   {target.title} {figure}, for a target of {target.wanted:g}"
