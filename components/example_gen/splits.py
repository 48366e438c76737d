"""Assigns images to train, val and test, so that each keeps its split as the data changes.

A source's own splits are kept: folders, a column of names or flags, lists, or names such as
`test_1.jpg`. If it has no val, that is cut from train. Other images are assigned by a hash of their
content, so the shares of `data.split` are approximate.

All crops of an image, identical files and the members of a group share a split. So do Roboflow's
augmented copies, unless there is a `data.group`. A class of five or more images is in both train
and val, unless that would move a known image or divide a group.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from components.core.errors import InputError
from components.core.features.balance import SMALL_CLASS
from components.core.images import near_duplicates
from components.core.recipe.data import Data
from components.example_gen.assignments import Assignments
from components.example_gen.item import Item


@dataclass(slots=True)
class _Family:
    """Images that must share a split: identical files, and the members of a group."""

    items: list[Item]
    draw: float  # In [0, 1), by content or group alone, so that no other image can change it.
    split: str
    settled: bool

    @property
    def digest(self) -> str:
        return self.items[0].digest or ""

    @property
    def labels(self) -> set[str]:
        return set().union(*(item.labels for item in self.items))


def assign(items: list[Item], data: Data, earlier: Assignments) -> None:
    """Sets each item's split, and records the new assignments in `earlier`."""
    given = {item.source_split for item in items}
    check_holdout(data, given)
    carves_val = bool(data.holdout) or "val" not in given
    open_items = []
    for item in items:
        if item.source_split is None or (item.source_split == "train" and carves_val):
            open_items.append(item)
        else:
            item.split = (
                "test" if data.holdout and item.source_split == "val" else item.source_split
            )
    has_test = any(item.split == "test" for item in items)
    families = [_family(members, data, has_test, earlier) for members in _related(open_items)]
    if data.group_near_copies:
        families = _with_near_copies_joined(families)
    families.sort(key=lambda family: family.draw, reverse=True)
    if data.holdout:
        _hold_out(families, data.holdout)
    if data.holdout or data.split.shares["val"]:
        _cover_classes(families, [item for item in items if item.split])
    for family in families:
        earlier.record(family.items, family.split)
        for item in family.items:
            item.split = family.split
    check_merge(data, {item.split for item in items})
    for item in items if data.merge_val else ():
        item.split = "train" if item.split == "val" else item.split


def _related(items: list[Item]) -> list[list[Item]]:
    # Groups that share a file are one group.
    leader: dict[str, str] = {}
    group_of: dict[str | None, str] = {}

    def lead(group: str) -> str:
        while group in leader:
            group = leader[group]
        return group

    for item in items:
        if item.group is not None:
            first, second = sorted(
                (lead(group_of.setdefault(item.digest, item.group)), lead(item.group))
            )
            if first != second:
                leader[second] = first
    families = defaultdict(list)
    for item in items:
        grouped = item.digest in group_of
        families["group " + lead(group_of[item.digest]) if grouped else item.digest].append(item)
    return list(families.values())


def _family(items: list[Item], data: Data, has_test: bool, earlier: Assignments) -> _Family:
    groups = {item.group for item in items if item.group is not None}
    name = min(groups) if groups else items[0].digest
    draw = _draw(name, data)
    sources_train = any(item.source_split for item in items)
    choices = ("train", "val") if has_test and sources_train else ("train", "val", "test")

    by_group = {earlier.group.get(group) for group in groups} & set(choices)
    by_content = {earlier.digest.get(item.digest or "") for item in items} & set(choices)
    known = by_group or by_content or {earlier.of(item) for item in items} & set(choices)
    if len(known) == 1:
        return _Family(items, draw, str(known.pop()), settled=True)
    if by_group:
        # Two groups have met in one file. What was trained on can't be held out.
        return _Family(items, draw, "train" if "train" in known else "val", settled=True)

    # New, or just grouped with members all over: to send those to train would empty val.
    return _Family(items, draw, _drawn(draw, data, choices), settled=False)


def _with_near_copies_joined(families: list[_Family]) -> list[_Family]:
    """Gives new images the split of those that look nearly the same. Settled ones never move."""
    joined: list[_Family] = []
    comparable: list[_Family] = []
    for family in families:
        # Groups stay as they are given: near copies could chain them all into one.
        is_grouped = any(item.group is not None for item in family.items)
        is_blank = family.items[0].contrast < near_duplicates.BLANK
        (joined if is_grouped or is_blank else comparable).append(family)
    if all(family.settled for family in comparable):
        return families
    hashes = np.array([family.items[0].perceptual_hash for family in comparable], np.uint64)
    looks = near_duplicates.clusters(hashes, near_duplicates.DISTANCE)
    sizes = np.bincount(looks)[looks]
    by_look: dict[int, list[_Family]] = defaultdict(list)
    is_copy = (sizes > 1) & ~near_duplicates.is_scene(sizes, len(families))
    for family, look, has_copies in zip(comparable, looks.tolist(), is_copy.tolist(), strict=True):
        (by_look[look] if has_copies else joined).append(family)
    for copies in by_look.values():
        settled = [family for family in copies if family.settled]
        joined += settled
        if new := [family for family in copies if not family.settled]:
            # What has a copy in train can't be held out.
            first = min(settled or new, key=lambda f: (f.settled and f.split != "train", f.digest))
            joined.append(replace(first, items=[item for family in new for item in family.items]))
    return joined


def _draw(name: str | None, data: Data) -> float:
    digest = hashlib.sha256(f"{data.split_version} {name}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _drawn(draw: float, data: Data, choices: tuple[str, ...]) -> str:
    shares = {split: share for split, share in data.split.shares.items() if split in choices}
    if data.holdout:
        shares["val"] = 0
    point = draw * sum(shares.values())
    held = "val" if point >= shares["train"] + shares.get("test", 0) else "test"
    return "train" if point < shares["train"] else held


def _hold_out(families: list[_Family], wanted: int) -> None:
    available = sum(len(family.items) for family in families if family.split != "test")
    if wanted >= available:
        raise InputError(
            f"data.holdout is {wanted:,}, but there are {available:,} training images."
        )
    held = sum(len(family.items) for family in families if family.split == "val")
    fresh = [family for family in families if family.split == "train" and not family.settled]
    if not held and not fresh:
        raise InputError(
            "data.holdout finds every image already assigned to train. Assign them afresh with a "
            "new data.split_version."
        )
    # One of each class first, so that covering the classes doesn't overshoot the number.
    sizes = Counter(label for family in families for item in family.items for label in item.labels)
    seen = {label for label, size in sizes.items() if size < SMALL_CLASS}
    seen.update(*(family.labels for family in families if family.split == "val"))
    for for_new_classes in (True, False):
        for family in fresh:
            if (
                held < wanted
                and family.split == "train"
                and not (for_new_classes and family.labels <= seen)
            ):
                family.split, held = "val", held + len(family.items)
                seen |= family.labels


def _cover_classes(families: list[_Family], fixed: list[Item]) -> None:
    """Moves the fewest new families, so that no class of five or more misses train or val."""
    sizes: Counter[tuple[str, str | None]] = Counter()
    by_class = defaultdict(list)
    for item in fixed:
        sizes.update((label, item.split) for label in item.labels)
    for family in families:
        sizes.update((label, family.split) for item in family.items for label in item.labels)
        for label in () if family.settled else family.labels:
            by_class[label].append(family)
    for label, movable in sorted(by_class.items()):
        if sum(sizes[label, split] for split in ("train", "val", "test")) < SMALL_CLASS:
            continue
        # The highest draws lie nearest to val, and the lowest to train.
        for wanted, order in (("train", movable[::-1]), ("val", movable)):
            for family in order:
                if sizes[label, wanted]:
                    break
                members = Counter(name for item in family.items for name in item.labels)
                last_of_a_class = any(sizes[name, "train"] <= k for name, k in members.items())
                if not (family.split == "train" and last_of_a_class):
                    sizes.subtract({(name, family.split): k for name, k in members.items()})
                    sizes.update({(name, wanted): k for name, k in members.items()})
                    family.split = wanted


def check_holdout(data: Data, given: Collection[str | None]) -> None:
    if data.holdout and "val" in given and "test" in given:
        raise InputError(
            "data.holdout makes the source's val the test split, but it has a test split already."
        )


def check_merge(data: Data, splits: Collection[str | None]) -> None:
    if data.merge_val and "test" not in splits:
        raise InputError(
            "data.merge_val leaves nothing to judge the model on. Give it a test split, as with "
            "data.split.test or data.holdout."
        )


class RecordIdentity(NamedTuple):
    """What a record's split is remembered by."""

    digest: str
    inputs: str  # The digest of its features without its labels.
    group: str | None


class RecordSplitter:
    """Applies the same rules to feature records, one at a time."""

    def __init__(self, data: Data, given: Collection[str | None], earlier: Assignments) -> None:
        self._data, self._carves_val = data, bool(data.holdout) or "val" not in given
        has_test = "test" in given or (data.holdout and "val" in given)
        self._choices = ("train", "val") if has_test else ("train", "val", "test")
        self._to_hold_out = data.holdout or 0
        self._earlier, self.assigned = earlier, Assignments()

    def assign(self, source_split: str | None, record: RecordIdentity) -> str:
        if source_split and not (source_split == "train" and self._carves_val):
            split = "test" if self._data.holdout and source_split == "val" else source_split
        elif self._to_hold_out:
            split, self._to_hold_out = "val", self._to_hold_out - 1
        elif self._data.holdout:
            split = self._drawn(record)
        else:
            split = self._remembered(record) or self._drawn(record)
            self.assigned.digest[record.digest] = self.assigned.path[record.inputs] = split
            if record.group is not None:
                self.assigned.group[record.group] = split
        return "train" if self._data.merge_val and split == "val" else split

    def _remembered(self, record: RecordIdentity) -> str | None:
        earlier = self._earlier
        own = earlier.digest.get(record.digest) or earlier.path.get(record.inputs)
        split = own if record.group is None else earlier.group.get(record.group)
        return split if split in self._choices else None

    def _drawn(self, record: RecordIdentity) -> str:
        name = record.digest if record.group is None else record.group
        return _drawn(_draw(name, self._data), self._data, self._choices)
