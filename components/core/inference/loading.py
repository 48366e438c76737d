"""Loads a model for inference, in the quickest engine that it has on this machine."""

import threading
from importlib import util

from components.core.artifacts.card import ModelCard, is_onnx
from components.core.artifacts.fast_engine import TENSORFLOW, FastEngine
from components.core.errors import InputError
from components.core.inference.served import ServedModel
from components.core.models import gpu_setup
from components.core.recipe.training import Resources
from components.core.registry import damage
from components.core.storage import files

_MOST_SHARED = 2  # A candidate, and the model that it is compared with.
_loading = threading.Lock()
_shared: dict[tuple[str, str], ServedModel] = {}  # The least recently used is first.


def _fast_engine(path: str, resources: Resources | None = None) -> FastEngine | None:
    """Returns the model's fast engine, unless it has none or a GPU gives the same answers."""
    engine = FastEngine.of_model(path)
    if (engine and engine.is_int8) or not util.find_spec("tensorflow"):
        return engine
    # LiteRT takes its own threads, and TensorFlow would be imported only to be told of them.
    gpus = gpu_setup.configure(Resources(gpus=resources.gpus) if resources else None)
    return None if gpus else engine


def engine_of(path: str) -> str:
    """Names the engine that `load` gives."""
    if is_onnx(path):
        return "onnx"
    return engine.name if (engine := _fast_engine(path)) else TENSORFLOW


def load(path: str, resources: Resources | None = None) -> ServedModel:
    """Imports only the runtime that the model needs."""
    if is_onnx(path):
        from components.core.inference.onnx_model import OnnxModel

        return OnnxModel(files.read(path))
    damage.check(path)
    if engine := _fast_engine(path, resources):
        from components.core.inference.litert_model import LiteRtModel

        return LiteRtModel(path, engine, resources.intra_op_threads if resources else None)
    if not util.find_spec("tensorflow"):
        raise InputError(
            f"{path} runs only in TensorFlow, which the small install lacks. Use the full install "
            "or, for a model of images from an earlier release, train it again."
        )
    from components.core.inference.tensorflow_model import TensorFlowModel

    gpu_setup.configure(resources)
    return TensorFlowModel(path)


def shared(path: str, resources: Resources | None = None) -> ServedModel:
    """Returns the model, which is loaded once for all the threads of a process."""
    with _loading:
        key = path, ModelCard.load(path).id
        _shared[key] = model = _shared.pop(key, None) or load(path, resources)
        if len(_shared) > _MOST_SHARED:
            del _shared[next(iter(_shared))]
        return model
