"""Applies the corrections to the checked images. The source's files are never changed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from components.core.artifacts.label_audit import TAG_SEPARATOR
from components.core.artifacts.manifest import CORRECTED, NO_CLASS, Doubt
from components.core.errors import InputError, count, nearest
from components.core.images.geometry import Box
from components.core.recipe.data import Data, Target
from components.core.storage import files, text
from components.core.storage.store import MISSING
from components.example_gen.corrections import ADDED_PREFIX, added_file, load, location
from components.example_gen.item import Correction, Item

# As shares of the image's side. A change of `data.voc_origin` moves one edge on each axis by a
# pixel of the annotation, whose size may be another than the image's.
_SAME_EDGE = 0.002
_MOVED_EDGE = 1 / 32


def in_force(data: Data, workspace: str) -> list[Correction]:
    """Returns the corrections that count, with their classes as `data.rename` now has them."""
    rows = load(location(data, workspace), must_exist=bool(data.corrections))
    old = {name: new for name, new in data.rename.items() if name not in data.rename.values()}
    return [_renamed(row, old, data) for row in rows] if old else rows


def _renamed(row: Correction, names: Mapping[str, str | None], data: Data) -> Correction:
    def tags(label: str) -> str:
        own = map(text.name, label.split(TAG_SEPARATOR))
        return TAG_SEPARATOR.join(sorted({new for tag in own if (new := names.get(tag, tag))}))

    with suppress(InputError):  # `apply` names a wrong column, if the row's image is there.
        if not row.box and (target := _target(row, data)) and target.task == "multi_label":
            return row._replace(label=tags(row.label), was=tags(row.was))
    label, was = names.get(row.label, row.label), names.get(row.was) or row.was
    decision = "leave_out" if label is None else row.decision
    return row._replace(label=label or "", was=was, decision=decision)


def added_items(corrections: Sequence[Correction], workspace: str, data: Data) -> Iterator[Item]:
    """Yields the new photos that were labelled in `review`."""
    for row in corrections:
        if (path := added_file(row.path, workspace)) and row.decision != "leave_out":
            info = files.info(path) or MISSING
            # Its name has its digest, so it needs no time, which a copy of the workspace may lose.
            item = Item(row.path, info.size, 0, NO_CLASS)
            _set_label(item, row, data)
            yield item


def apply(
    corrections: Sequence[Correction], items: list[Item], root: str, data: Data
) -> tuple[list[tuple[str, ...]], list[Doubt]]:
    """Returns what a person has checked, as the manifest's `reviewed` has it, and any doubts."""
    if not corrections:
        return [], []
    by_digest, by_path = defaultdict(list), {}
    for item in (item for item in items if item.status == "used"):
        by_digest[item.digest].append(item)
        by_path[text.name(item.path)] = item
    reviewed, unmatched, outdated = set[tuple[str, ...]](), [], []
    latest = {}
    for row in corrections:
        named = by_path.get(
            text.name(row.path).replace("\\", "/").removeprefix(f"{root}/").removeprefix("./")
        )
        # By content where the row has it, since another image may have taken the path.
        digest = row.digest or (named.digest if named else None)
        copies = by_digest.get(digest, [])
        box = _box_of(copies[0], row).text if copies else row.box
        latest[digest or row.path, box, row.column] = row, copies
    for row, copies in latest.values():
        present = [
            (item, label) for item in copies if (label := _label_of(item, row, data)) is not None
        ]
        if not present and not row.path.startswith(ADDED_PREFIX):
            unmatched.append(f"{row.path or row.digest} {row.box}".strip())
        for item, label in present:
            if row.was and label not in (row.was, row.label):
                outdated.append(item.path)
                continue
            example = str(item.digest), _box_of(item, row).text
            reviewed.add((*example, row.column) if row.column else example)
            _correct(item, row, label, data)
    causes = {"no usable image or box matches": unmatched, "the label has changed again": outdated}
    return sorted(reviewed), [
        Doubt.of(f"Not applied, since {cause}: {count(len(paths), 'correction')}.", paths)
        for cause, paths in causes.items()
        if paths
    ]


def _box_of(item: Item, row: Correction) -> Box:
    """Returns the item's box that the row names. Failing that, the row's own, with no label."""
    wanted = Box.from_text(row.box)
    candidates = [box for box in item.boxes if row.box and _is_same_box(box, wanted, item)]
    return min(candidates, key=lambda box: math.dist(box.corners, wanted.corners), default=wanted)


def _is_same_box(box: Box, other: Box, item: Item) -> bool:
    across = item.width, (abs(box.xmin - other.xmin), abs(box.xmax - other.xmax))
    down = item.height, (abs(box.ymin - other.ymin), abs(box.ymax - other.ymax))
    return all(
        min(gaps) < _SAME_EDGE and max(gaps) < _SAME_EDGE + max(_MOVED_EDGE, 1 / side)
        for side, gaps in (across, down)
    )


def _target(row: Correction, data: Data) -> Target | None:
    """Returns the table's column that the row is about. None stands for the plain label."""
    columns = {target.label: target for target in data.targets if target.task != "regression"}
    if row.column and row.column not in columns:
        hint = nearest(row.column, columns) if columns else "Leave its column empty."
        raise InputError(f"The correction of {row.path} has the column {row.column}. {hint}")
    return columns.get(row.column) or next(iter(columns.values()), None)


def _label_of(item: Item, row: Correction, data: Data) -> str | None:
    """Returns the source's label for what the row is about, or None if there is no such box."""
    if row.box:
        return _box_of(item, row).label or None
    if target := _target(row, data):
        return TAG_SEPARATOR.join(map(str, (item.targets or {}).get(target.label, ())))
    return TAG_SEPARATOR.join(sorted(item.labels))


def _correct(item: Item, row: Correction, label: str, data: Data) -> None:
    if row.decision == "keep" or (row.decision == "relabel" and label == row.label):
        return
    item.listed = None  # The manifest no longer says what the check found, so it can't be reused.
    if row.box:
        own = _box_of(item, row)
        new = [own._replace(label=row.label)] * (row.decision == "relabel")

        def changed(boxes: tuple[Box, ...]) -> tuple[Box, ...]:
            return tuple(other for box in boxes for other in (new if box == own else [box]))

        item.label, item.boxes = None, changed(item.boxes)
        item.held_out_boxes = item.held_out_boxes and changed(item.held_out_boxes)
    elif row.decision == "relabel":
        _set_label(item, row, data)
    if row.decision == "leave_out" and not (row.box and item.boxes):
        item.set_aside("left_out", "is left out by the corrections")
    item.repairs += (CORRECTED,)


def _set_label(item: Item, row: Correction, data: Data) -> None:
    target = _target(row, data)
    if not row.label and not (target and target.task == "multi_label"):
        raise InputError(f"The correction of {row.path} has no label. Give one, or leave it out.")
    if target:
        tags = sorted({text.name(tag) for tag in row.label.split(TAG_SEPARATOR)} - {""})
        item.targets = {
            **(item.targets or {}),
            target.label: tags if target.task == "multi_label" else [row.label],
        }
    # The first output of classes is also the image's own label, by which splits are balanced.
    if target == next((t for t in data.targets if t.task == "classification"), None):
        item.label = row.label
        item.boxes = tuple(box._replace(label=row.label) for box in item.boxes)
        item.held_out_boxes = item.held_out_boxes and tuple(
            b._replace(label=row.label) for b in item.held_out_boxes
        )
