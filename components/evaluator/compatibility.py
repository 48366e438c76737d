"""Finds where a model would break the clients of the model in service."""

from collections.abc import Iterator, Mapping

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check
from components.core.errors import some
from components.core.registry.serving import Version


def check(candidate: ModelCard, in_service: Version) -> Check | None:
    """Refuses a model that takes other inputs or gives other outputs. Classes may change."""
    served = in_service.card
    differences = [
        *_differences("input", _inputs(candidate), _inputs(served)),
        *_differences("output", _outputs(candidate), _outputs(served)),
    ]
    if served.passing and not candidate.passing:
        differences.append("lacks the output passed, which decision.good gives")
    elif served.patch_score and not candidate.patch_score:
        differences.append("has no memory of good patches, which catches unlabelled defects")
    statement = (
        f"It doesn't fit the clients of version {in_service.number}, which is in service: it "
        f"{some(differences, 6)}. Give another problem its own --workspace, or replace that "
        "version with --accept REASON."
    )
    return Check(passed=False, statement=statement) if differences else None


def _inputs(card: ModelCard) -> dict[str, str]:
    if card.kind == "images":
        return {"image": "a box's crop" if card.cuts_boxes else "a whole image"}
    return {name: str(feature) for name, feature in card.inputs.items()}


def _outputs(card: ModelCard) -> dict[str, str]:
    return {
        head.name: f"{head.task} of {head.label}"
        + f" in {head.width} numbers" * (not head.classes and head.width > 1)
        + " for each item" * head.per_item
        for head in card.heads
    }


def _differences(noun: str, new: Mapping[str, str], old: Mapping[str, str]) -> Iterator[str]:
    if added := [name for name in new if name not in old]:
        yield f"adds the {noun}{'s' * (len(added) > 1)} {some(added)}"
    if gone := [name for name in old if name not in new]:
        yield f"lacks the {noun}{'s' * (len(gone) > 1)} {some(gone)}"
    for name in (name for name in new if old.get(name, new[name]) != new[name]):
        yield f"changes the {noun} {name} from {old[name]} to {new[name]}"
