"""Weighs the classes, in the loss and in the choice of a metric, where their sizes are skewed."""

from collections.abc import Sequence

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, nearest
from components.core.features.balance import is_skewed
from components.core.features.heads import Head
from components.core.recipe.training import Train
from components.core.storage import text


def accuracy_metric(head: Head, data: Transformed) -> str:
    return "balanced_accuracy" if is_skewed(_sizes(head, data).values()) else "accuracy"


def by_output(
    train: Train, heads: Sequence[Head], data: Transformed
) -> dict[str, list[float] | None]:
    """Returns the weight of each class in the loss, or None where all are alike."""
    known = [name for head in heads for name in head.classes]
    for name in train.class_weights if isinstance(train.class_weights, dict) else ():
        if text.name(name) not in known:
            raise InputError(f"train.class_weights has no class {name}. {nearest(name, known)}")
    return {head.name: _weights(train, head, data) for head in heads}


def _weights(train: Train, head: Head, data: Transformed) -> list[float] | None:
    wanted, sizes = train.class_weights, _sizes(head, data)
    if head.task != "classification" or wanted == "none":
        return None
    if isinstance(wanted, dict):
        given = {text.name(name): weight for name, weight in wanted.items()}
        return [given.get(name, 1.0) for name in head.classes]
    if not sizes or (wanted == "auto" and not is_skewed(sizes.values())):
        return None
    mean = sum(sizes.values()) / len(sizes)
    return [mean / sizes[name] if name in sizes else 1.0 for name in head.classes]


def _sizes(head: Head, data: Transformed) -> dict[str, int]:
    counts = data.labels[head.label].counts
    return counts["train"] if counts and head.by_name else {}
