"""Finds the classes or tags that one form of a model gets wrong, and another gets right.

A rare class may be lost without moving the accuracy, so exports and engines are checked for that.
"""

import pandas as pd

from components.core.features.heads import Head
from components.core.inference import pass_or_fail

_MOST_LOST, _FEW = 0.1, 2  # Of one class's examples. Two may flip by chance.


def are_right(head: Head, rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the `example`, its class or tag as `name`, and `is_right`, for each that it has."""
    if head.task == "multi_label":
        rows = rows[rows.actual]
        name, is_right = rows.tag, rows.predicted
    elif pass_or_fail.applies(rows):
        name, is_right = rows.label, pass_or_fail.are_right(rows)
    else:
        name, is_right = rows.label, rows.predicted == rows.label
    return pd.DataFrame({"example": rows.example, "name": name, "is_right": is_right.astype(bool)})


def find(head: Head, given: pd.DataFrame, wanted: pd.DataFrame) -> list[str]:
    """States each loss of `given`. Both are tables of predictions for the same examples."""
    if head.task == "regression":
        return []
    ours, theirs = are_right(head, given), are_right(head, wanted)
    lost = (theirs.is_right.astype(int) - ours.is_right).groupby(theirs["name"])
    output = f" in {head.name}" * bool(head.key)
    return [
        f"wrong on {number:,} more of the {size:,} examples of {name}{output}"
        for name, number, size in lost.agg(["sum", "size"]).itertuples()
        if number > max(_FEW, _MOST_LOST * size)
    ]
