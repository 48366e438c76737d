"""Says in plain words how a training that the page started has ended."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from components.core.artifacts.evaluation import Evaluation
from components.core.registry.serving import Version


class Message(BaseModel):
    heading: str = ""
    lines: list[str] = []
    tone: Literal["plain", "good", "warning", "bad"] = "plain"


def of_result(result: dict[str, Any], before: Version | None, now: Version | None) -> Message:
    """`result` is what `run --json` printed. The versions were in service before it and after."""
    if result["waiting"]:
        return Message(heading="Nothing was trained.", lines=[result["waiting"]])
    evaluation = Evaluation.model_validate(result["evaluation"] | {"metrics": result["metrics"]})
    lines = list(_figures(evaluation))
    lines += [f"Refused: {refusal}" for refusal in evaluation.refusals]
    lines += [f"Warning: {warning}" for warning in evaluation.warnings]
    if result["damaged"]:
        heading = "The model in service can't be used."
        return Message(heading=heading, lines=[result["damaged"], *lines], tone="bad")
    if now and now.card.id == evaluation.model:
        if before and before.number == now.number:
            return Message(heading=f"The model is the same. {_in_service(now)}", lines=lines)
        heading = f"Version {now.number} is now in service."
        return Message(
            heading=heading, lines=lines, tone="warning" if evaluation.warnings else "good"
        )
    if not evaluation.blessed:
        heading = f"The gate refused the new model. {_in_service(now)}"
        return Message(heading=heading, lines=lines, tone="bad")
    why = f", since {result['withheld']}" if result["withheld"] else ""
    return Message(heading=f"The new model passed, but isn't published{why}.", lines=lines)


def of_stop(now: Version | None) -> Message:
    line = f"{_in_service(now)} Your decisions are saved, and the next training reuses its work."
    return Message(heading="The training was stopped.", lines=[line])


def of_failure(reason: list[str], now: Version | None) -> Message:
    lines = [*reason, f"{_in_service(now)} Your decisions are saved."]
    return Message(heading="The training failed.", lines=lines, tone="bad")


def _in_service(version: Version | None) -> str:
    return f"Version {version.number} is in service." if version else "No model is in service."


def _figures(evaluation: Evaluation) -> Iterator[str]:
    """Yields the main metrics, beside an earlier model's on the same examples and labels."""
    other = next(iter(evaluation.comparisons), None)
    for name in evaluation.summary().main_metrics:
        title = name.replace("_", " ").capitalize()
        if other and name in other.earlier:
            new, old = other.candidate[name], other.earlier[name]
            yield (
                f"{title}: {new:.3f}, against {old:.3f} for version {other.version} "
                f"({new - old:+.3f}), on the same {other.examples:,} {evaluation.counts}"
                f"{other.without}."
            )
        elif name in evaluation.metrics:
            value = evaluation.metrics[name]
            yield f"{title}: {value:.3f}, on {evaluation.examples:,} {evaluation.counts}."
    if evaluation.pass_or_fail:
        yield evaluation.pass_or_fail.sentence
