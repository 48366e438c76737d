"""Refuses an exported file whose answers are no longer those of its model."""

from components.core.artifacts.evaluation import Evaluation
from components.core.errors import InputError
from components.core.inference import lost_classes
from components.core.inference.scoring import Scored
from components.core.recipe.metrics import direction_of

_MOST_DROP = 0.02  # Of a score such as accuracy.
_MOST_GROWTH = 0.05  # Of an error, as a share of it.
_MOST_CHANGED = 0.1  # The share of the classes, or of pass and fail, that may be another.


def check(ours: Evaluation, theirs: Evaluation, exported: Scored, original: Scored) -> None:
    """Takes the figures and the answers of the file, and of the model that it was made from."""
    faults = []
    for name in theirs.summary().main_metrics:
        now, before = ours.metrics[name], theirs.metrics[name]
        is_score = direction_of(name) == "max"
        least, most = before - _MOST_DROP, before * (1 + _MOST_GROWTH) + 1e-3
        if not (now >= least if is_score else now <= most):
            faults.append(f"{name} is {now:.3f}, and the model's is {before:.3f}.")
    for head in (head for head in original.card.heads if head.task == "classification"):
        given, wanted = exported.tables[head.name], original.tables[head.name]
        columns = wanted.columns.intersection(["predicted", "passed"])
        changed = (given[columns] != wanted[columns]).any(axis=1)
        if changed.mean() > _MOST_CHANGED:
            faults.append(f"{changed.sum():,} of {len(changed):,} answers have changed.")
    for head in original.card.heads:
        lost = lost_classes.find(head, exported.tables[head.name], original.tables[head.name])
        faults += [f"It is {loss}." for loss in lost]
    if faults:
        raise InputError(
            f"The file isn't written, since it is worse than the model on {theirs.split}:",
            *(f"    {fault}" for fault in faults),
            "Export it without --quantize, or in another format.",
        )
