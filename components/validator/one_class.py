"""Says, before any image is embedded, what a run makes of a train that has only one class."""

from components.core.artifacts.findings import AuditResult
from components.core.artifacts.manifest import Overview
from components.core.recipe.schema import Training
from components.core.registry.good_classes import doubt_that_it_is_good
from components.core.storage import text


def judge(audit: AuditResult, overview: Overview, training: Training, crop_mode: str) -> str | None:
    """Returns train's only class if it is taken for good parts, or else notes the obstacle."""
    names = [name for name, counts in audit.class_counts.items() if counts.get("train")]
    if audit.obstacle or overview.kind != "images" or training.outputs or len(names) != 1:
        return None
    [name], good = names, training.decision.good
    cuts_boxes = overview.cuts_boxes if crop_mode == "auto" else crop_mode == "boxes"
    doubt = doubt_that_it_is_good(name, cuts_boxes) if good is None else ""
    if doubt or (good is not None and name not in map(text.name, good)):
        need = "decision.good must name it"
    elif training.model.small:
        need = "model.small must be off"
    elif not training.uses_embeddings:
        need = "use a frozen backbone, stored embeddings and no augment"
    else:
        return name
    audit.obstacle = (
        f"train has only one class, {name}.{f' It {doubt}.' if doubt else ''} For a model "
        f"of good parts alone, {need}. For a classifier, add images of another class."
    )
    return None
