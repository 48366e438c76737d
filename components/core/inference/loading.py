"""Loads a SavedModel or an ONNX file for inference."""

import functools
import threading

from components.core.artifacts.card import ModelCard, is_onnx
from components.core.inference.served import ServedModel
from components.core.recipe.training import Resources
from components.core.registry import damage
from components.core.storage import files

_loading = threading.Lock()


def choose_devices(path: str, resources: Resources | None) -> None:
    """Sets TensorFlow's GPUs and threads up, if the model at `path` will run in it."""
    if not is_onnx(path):
        from components.core.models import gpu_setup

        gpu_setup.configure(resources)


def load(path: str) -> ServedModel:
    """Imports only the runtime that the model needs."""
    if is_onnx(path):
        from components.core.inference.onnx_model import OnnxModel

        return OnnxModel(files.read(path))
    damage.check(path)
    from components.core.inference.tensorflow_model import TensorFlowModel

    return TensorFlowModel(path)


def shared(path: str) -> ServedModel:
    """Returns the model, which is loaded once for all the threads of a process."""
    with _loading:
        return _loaded(path, ModelCard.load(path).id)


@functools.lru_cache(maxsize=2)
def _loaded(path: str, _id: str) -> ServedModel:
    return load(path)
