"""Finds a column that only numbers the rows, and gives the label away since they are sorted."""

import re
from collections.abc import Sequence

import numpy as np

_FEWEST_ROWS = 20
_NAMED_SO = re.compile(r"(^|[\W_])(?i:id|no|nr|index|idx|row|serial|key)\.?$|[a-z](Id|ID)$|^#$")
# A few rows may have been deleted.
_MOST_GAPS = 1.25


def gives_away(name: str, numbers: Sequence[int], labels: Sequence[str | float]) -> bool:
    """Says whether neighbours by these distinct numbers differ far less than any two rows do."""
    import pandas as pd  # Here, since an unchanged run imports this module and has no use for it.

    rows = pd.Series(labels, numbers).dropna().sort_index()
    if len(rows) < _FEWEST_ROWS:
        return False
    span = rows.index[-1] - rows.index[0] + 1
    is_counted = span <= _MOST_GAPS * len(rows)
    if rows.dtype == float:
        # A measure often follows a year or a step, and that is what the model should learn.
        values = rows.rank().to_numpy()
        by_chance = np.abs(values - np.random.default_rng(0).permutation(values)).mean()
        return bool(_NAMED_SO.search(name) and np.abs(np.diff(values)).mean() < by_chance / 2)
    by_chance = (1 - (rows.value_counts(normalize=True) ** 2).sum()) * (len(rows) - 1)
    changes = (rows.to_numpy()[1:] != rows.to_numpy()[:-1]).sum()
    return bool((is_counted or _NAMED_SO.search(name)) and changes < by_chance / 2)
