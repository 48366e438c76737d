"""Finds feature records that are the same to a model, but for an id or a column that it ignores."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from components.core.features.values import Feature
from components.core.related import groups

# Two records count as copies only where chance would make them agree less often than this.
_BY_CHANCE = 0.01
Record = tuple[str, str, Mapping[str, list[Any]]]  # Its digest, its group and its features.


def related(
    records: Iterable[Record], inputs: Mapping[str, Feature], labels: Mapping[str, Feature]
) -> pd.DataFrame:
    """Returns, by digest, each record's `group`, and the `original` that its copies share."""
    names, named, hashes = [*inputs, *labels.keys() - inputs.keys()], {}, []
    for digest, group, features in records:
        if digest not in named:
            named[digest] = group
            hashes.append([hash(tuple(features.get(name, ()))) for name in names])
    values = pd.DataFrame(hashes, columns=names)
    single = (name for name, own in inputs.items() if own.dtype != "float32" and not own.shape)
    values = values.drop(columns=[n for n in single if n not in labels and values[n].is_unique])
    distinct = values.drop_duplicates()
    # In a table of a few categories, many records are the same and none is a copy.
    chance = np.full(len(values), float(len(values)))
    for name in values:
        others = values[name].map(distinct[name].value_counts()).to_numpy() - 1
        chance *= (others + _BY_CHANCE) / len(distinct)
    rows = np.arange(len(values))
    firsts = pd.Series(rows).groupby(values.groupby(list(values)).ngroup()).transform("first")
    originals = np.where(chance < _BY_CHANCE, firsts, rows)
    joined = groups.joined(np.array([*named.values()], object), np.stack([rows, originals], axis=1))
    return pd.DataFrame({"group": joined, "original": originals}, index=list(named))
