"""What `mlflow.pyfunc.load_model` loads. Registered models name this module, so its name stays."""

from typing import Any

import pandas as pd

import cropline


class PyfuncModel:
    def __init__(self, folder: str) -> None:
        self._model = cropline.load(folder)

    def predict(self, inputs: Any, params: Any = None) -> list[dict[str, Any]]:
        """Takes what `Model.predict` does. MLflow's tools give images as a table's one column."""
        is_column = isinstance(inputs, pd.DataFrame) and len(inputs.columns) == 1
        if is_column and self._model.card.kind == "images":
            inputs = inputs.iloc[:, 0].tolist()
        return self._model.predict(inputs)

    def get_raw_model(self) -> "cropline.Model":
        return self._model


def _load_pyfunc(folder: str) -> PyfuncModel:
    """MLflow calls this with its copy of the version's folder."""
    return PyfuncModel(folder)
