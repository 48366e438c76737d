"""Sets a part of train aside as the loop's val, where the gate judges by the real one.

The best of many epochs is also the luckiest, so the examples that chose it would flatter it.
After a warm start, so would any example that the earlier model has learnt from.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.card import extra
from components.core.artifacts.transformed import Shard, Transformed
from components.core.registry import seen

_ONE_IN = 7  # Of the groups. A larger part would cost more accuracy than a better epoch gains.
_MOST_EXAMPLES = 5000


def is_needed(data: Transformed) -> bool:
    return "val" in data.shards and "test" not in data.shards


def divided(data: Transformed, train: pd.DataFrame, earlier: str | None = None) -> Transformed:
    """Returns the data with a val that is cut from train, or with none if train is too small.

    `train` has each training example's `group`, its `digest` and, where classes are known, its
    `label`. `earlier` is the folder of a model whose val is to be carried on.
    """
    rows = train.reindex(columns=["group", "label"]).fillna({"label": ""})
    rows = rows.assign(is_known=False, is_learnt=False)
    if earlier and len(aside := seen.load_part(extra(earlier), seen.SET_ASIDE)):
        hashes = seen.hashes(train.digest)
        rows["is_known"] = np.isin(hashes, seen.load_trained_on(extra(earlier)))
        rows["is_learnt"] = rows.is_known & ~np.isin(hashes, aside)
    is_val = _chosen(rows)
    shards = {"train": _only(data.shards["train"], ~is_val)}
    if is_val.any():
        shards["val"] = _only(data.shards["train"], is_val)
    return data.model_copy(update={"shards": shards})


def _chosen(train: pd.DataFrame) -> NDArray[np.bool_]:
    """Takes whole groups, evenly from the classes. Each class keeps at least one for training."""
    ordered = train.assign(draw=train.group.map(digests.of_values)).sort_values(["label", "draw"])
    needed = ordered.drop_duplicates("label").group
    spare = ordered[~ordered.group.isin([*needed, *train.group[train.is_learnt]])]
    kept = spare.group[spare.is_known]
    new = spare.group[~spare.group.isin(kept)].unique()
    step = max(_ONE_IN, math.ceil(len(train) / _MOST_EXAMPLES))
    return np.asarray(train.group.isin([*kept, *new[step // 2 :: step]]))


def _only(shards: list[Shard], wanted: NDArray[np.bool_]) -> list[Shard]:
    masks = np.split(wanted, np.cumsum([shard.examples for shard in shards])[:-1])
    return [
        shard.model_copy(update={"examples": int(mask.sum()), "mask": mask.tolist()})
        for shard, mask in zip(shards, masks, strict=True)
        if mask.any()
    ]
