"""Handles files that have the same bytes."""

from collections import defaultdict

from components.core.artifacts.manifest import LABEL_CONFLICT, LEAK
from components.core.errors import some
from components.example_gen.item import Item


def set_aside(items: list[Item]) -> None:
    """Sets aside copies that contradict each other, or that leak into a source's held-out images.

    A source's own val and test images always stay, so that its figures compare with others'.
    """
    by_digest = defaultdict(list)
    for item in items:
        if item.status == "used":
            by_digest[item.digest].append(item)
    for copies in by_digest.values():
        if len(copies) == 1:
            continue
        held_out = [item for item in copies if item.source_split in ("val", "test")]
        by_labels = {frozenset(item.labels): item for item in copies}
        for item in copies:
            if item.source_split in ("val", "test"):
                continue
            if other := next((c for ls, c in by_labels.items() if not ls & item.labels), None):
                labels = some(sorted(other.labels))
                reason = f"has the same bytes as {other.path}, which is labelled {labels}"
                item.set_aside("quarantined", reason, LABEL_CONFLICT)
            elif held_out:
                reason = f"has the same bytes as {held_out[0].path} in {held_out[0].source_split}"
                item.set_aside("left_out", reason, LEAK)
