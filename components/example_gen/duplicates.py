"""What becomes of files with the same bytes."""

from collections import defaultdict

from components.example_gen.item import LABEL_CONFLICT, LEAK, Item


def settle(items: list[Item]) -> None:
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
        by_label = {item.label: item for item in copies if item.label is not None}
        for item in copies:
            if item.source_split in ("val", "test"):
                continue
            other = next((c for label, c in by_label.items() if label != item.label), None)
            if other and item.label is not None:
                reason = f"has the same bytes as {other.path}, which is labelled {other.label}"
                item.set_aside("quarantined", reason, LABEL_CONFLICT)
            elif held_out:
                reason = f"has the same bytes as {held_out[0].path} in {held_out[0].source_split}"
                item.set_aside("left_out", reason, LEAK)
