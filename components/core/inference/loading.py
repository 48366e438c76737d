"""Loads a SavedModel or an ONNX file for inference."""

import functools
import threading

from components.core.artifacts.card import ModelCard, is_onnx
from components.core.inference.served import ServedModel
from components.core.registry import damage

_loading = threading.Lock()


def load(path: str) -> ServedModel:
    if not is_onnx(path):
        damage.check(path)
        return ServedModel(path)
    from components.core.inference.onnx_model import OnnxModel

    return OnnxModel.read(path)


def shared(path: str) -> ServedModel:
    """Returns the model, which is loaded once for all the threads of a process."""
    with _loading:
        return _loaded(path, ModelCard.load(path).id)


@functools.lru_cache(maxsize=2)
def _loaded(path: str, _id: str) -> ServedModel:
    return load(path)
