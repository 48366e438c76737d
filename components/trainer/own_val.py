"""Sets a part of train aside as the loop's val, where the gate judges by the real one.

The best of many epochs is also the luckiest, so the examples that chose it would flatter it.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.transformed import Shard, Transformed

_ONE_IN = 7  # Of the groups. A larger part would cost more accuracy than a better epoch gains.
_MOST_EXAMPLES = 5000


def is_needed(data: Transformed) -> bool:
    return "val" in data.shards and "test" not in data.shards


def divided(data: Transformed, train: pd.DataFrame) -> Transformed:
    """Returns the data with a val that is cut from train, or with none if train is too small.

    `train` has each training example's `group` and, where classes are known, its `label`.
    """
    is_val = _chosen(train.reindex(columns=["group", "label"]).fillna({"label": ""}))
    shards = {"train": _only(data.shards["train"], ~is_val)}
    if is_val.any():
        shards["val"] = _only(data.shards["train"], is_val)
    return data.model_copy(update={"shards": shards})


def _chosen(train: pd.DataFrame) -> NDArray[np.bool_]:
    """Takes whole groups, evenly from the classes. Each class keeps at least one for training."""
    ordered = train.assign(draw=train.group.map(digests.of_values)).sort_values(["label", "draw"])
    needed = ordered.drop_duplicates("label").group
    spare = ordered.group[~ordered.group.isin(needed)].unique()
    step = max(_ONE_IN, math.ceil(len(train) / _MOST_EXAMPLES))
    return np.asarray(train.group.isin(spare[step // 2 :: step]))


def _only(shards: list[Shard], wanted: NDArray[np.bool_]) -> list[Shard]:
    masks = np.split(wanted, np.cumsum([shard.examples for shard in shards])[:-1])
    return [
        shard.model_copy(update={"examples": int(mask.sum()), "mask": mask.tolist()})
        for shard, mask in zip(shards, masks, strict=True)
        if mask.any()
    ]
