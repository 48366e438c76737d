"""Each numeric feature's minimum and maximum, which can be merged in any order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict


class Range(BaseModel):
    """The minimum and maximum of each element. Both are infinite if no value was finite."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    min: list[float]
    max: list[float]
    left_out: int = 0  # NaN and infinite values.

    @classmethod
    def of(cls, items: NDArray[Any]) -> "Range":
        """Computes the range over the first axis."""
        rows = items.reshape(len(items), int(np.prod(items.shape[1:]))).astype(np.float64)
        finite = np.isfinite(rows)
        return cls(
            min=rows.min(axis=0, where=finite, initial=np.inf).tolist(),
            max=rows.max(axis=0, where=finite, initial=-np.inf).tolist(),
            left_out=int((~finite).sum()),
        )

    def min_and_scale(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The scale is 1 / (max - min), and 0 for a constant column."""
        lowest, highest = np.array(self.min), np.array(self.max)
        spread = highest - lowest
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return np.where(np.isfinite(lowest), lowest, 0.0), scale


Ranges = dict[str, Range]


def merge(first: Mapping[str, Range], second: Mapping[str, Range]) -> Ranges:
    merged = {**first, **second}
    for name in first.keys() & second.keys():
        merged[name] = Range(
            min=np.minimum(first[name].min, second[name].min).tolist(),
            max=np.maximum(first[name].max, second[name].max).tolist(),
            left_out=first[name].left_out + second[name].left_out,
        )
    return merged
