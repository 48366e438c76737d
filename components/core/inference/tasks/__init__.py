"""The metrics of each task. They are computed from a table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.evaluation import OutputScore
from components.core.features.heads import Head
from components.core.inference.tasks import classification, multi_label, regression


class Task(Protocol):
    def table(self, head: Head, truths: Sequence[Any], output: NDArray[np.float32]) -> pd.DataFrame:
        """Builds the table from each item's label and row of model output, before any rule."""
        ...

    def score(self, head: Head, rows: pd.DataFrame) -> OutputScore: ...

    def constant(self, head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, float]:
        """Returns the main metric, and its value for the best constant prediction."""
        ...

    def agreement(self, head: Head, rows: pd.DataFrame) -> NDArray[np.float64]:
        """Returns how far each row's prediction agrees with its label. By chance, the mean is 0."""
        ...

    def mistakes(self, head: Head, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the wrong rows, worst first."""
        ...

    def on_shared(self, head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
        """Restricts the predictions to the classes or tags that both outputs know."""
        ...

    def parts(
        self, head: Head, rows: pd.DataFrame, is_skewed: bool
    ) -> tuple[str, NDArray[np.float64]]:
        """Returns the metric that models are compared by, and each row's part of it."""
        ...


TASKS: Mapping[str, Task] = {
    "classification": classification,
    "multi_label": multi_label,
    "regression": regression,
}
