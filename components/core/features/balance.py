"""The rules for skewed and tiny classes, which the audit, the Trainer and the gate share."""

from collections.abc import Iterable

# The largest class over the smallest.
SKEWED = 3.0
# A class with at least this many images is in both train and val.
SMALL_CLASS = 5


def is_skewed(sizes: Iterable[int]) -> bool:
    present = [size for size in sizes if size]
    return bool(present) and max(present) > SKEWED * min(present)
