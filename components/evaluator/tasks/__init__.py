"""How each task is scored. Its predictions are a table, in which `example` numbers the examples."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.evaluator.evaluation import OutputScore
from components.evaluator.tasks import classification, multi_label, regression
from components.features.heads import Head


class Task(Protocol):
    def table(self, head: Head, truths: Sequence[Any], found: NDArray[np.float32]) -> pd.DataFrame:
        """From a truth and a row of the model's output for each item. `item` numbers those."""
        ...

    def score(self, head: Head, rows: pd.DataFrame) -> OutputScore: ...

    def constant(self, head: Head, rows: pd.DataFrame) -> tuple[str, float]:
        """A metric, and its value for the best constant prediction."""
        ...

    def on_shared(self, head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
        """The same predictions, as far as they concern what both outputs know."""
        ...

    def parts(self, head: Head, rows: pd.DataFrame) -> tuple[str, NDArray[np.float64]]:
        """The metric that models are compared by, and each row's part of it."""
        ...


TASKS: Mapping[str, Task] = {
    "classification": classification,
    "multi_label": multi_label,
    "regression": regression,
}
