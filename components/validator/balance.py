"""When classes count as skewed, for the audit, the Trainer and the gate alike."""

from collections.abc import Iterable

# The largest class over the smallest.
SKEWED = 3.0


def is_skewed(sizes: Iterable[int]) -> bool:
    present = [size for size in sizes if size]
    return bool(present) and max(present) > SKEWED * min(present)
