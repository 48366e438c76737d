"""The networks of keras.applications, each with its own preprocessing."""

import importlib
import inspect

import keras
import numpy as np

from components.core.errors import CroplineError
from components.core.models.backbone import Backbone, Request
from components.core.models.normalization import Normalization
from components.core.user_code import as_input_error

NAMES = {
    name.lower(): name for name, _ in inspect.getmembers(keras.applications, inspect.isfunction)
}


def offers(request: Request) -> bool:
    return request.name.lower() in NAMES


def normalization(name: str) -> Normalization:
    """Derives the scaling from `preprocess_input`, so that plain layers can do it."""
    module = importlib.import_module(getattr(keras.applications, name).__module__)
    probes = np.concatenate([np.zeros((1, 3)), 255 * np.eye(3)]).reshape(4, 1, 1, 3)
    answers = np.reshape(module.preprocess_input(probes, data_format="channels_last"), (4, 3))
    matrix = (answers[1:] - answers[0]) / 255
    bgr = bool(matrix[0, 0] == 0)
    return Normalization(
        np.diag(matrix[::-1] if bgr else matrix).tolist(), answers[0].tolist(), bgr
    )


def build(request: Request) -> Backbone:
    name = NAMES[request.name.lower()]
    weights = "imagenet" if request.pretrained else None
    # ConvNeXt was trained to pool before its last normalisation, and does so only if it is asked.
    pooling = {"pooling": "avg"} if name.startswith("ConvNeXt") else {}
    with as_input_error(f"model.backbone {name}"):
        try:
            network = getattr(keras.applications, name)(
                include_top=False,
                weights=weights,
                input_shape=request.shape,
                **pooling | request.args,
            )
        except Exception as error:  # Keras raises a bare Exception when a download fails.
            if "URL fetch failure" not in str(error):
                raise
            raise CroplineError(
                f"model.backbone: the weights of {name} can't be fetched. {error}",
                "Give a file with model.weights, or set it to random.",
            ) from error
    return Backbone(network, normalization(name))
