"""cropline from Python: `load_recipe`, `run`, `load`, `predict`, `evaluate` and `export`.

Bad settings or data raise `InputError`, and other known failures `CroplineError`. Messages go to
the logger `cropline`.
"""

import importlib
from typing import TYPE_CHECKING, Any

import components.core.models  # noqa: F401  (It prepares CUDA, which must come before TensorFlow.)

if TYPE_CHECKING:
    from components.core.errors import CroplineError, InputError
    from components.core.recipe import Recipe
    from cropline._functions import evaluate, export, load, load_recipe, predict, run
    from cropline.prediction.loaded import Model
    from pipelines.result import RunResult

__all__ = [
    "CroplineError",
    "InputError",
    "Model",
    "Recipe",
    "RunResult",
    "evaluate",
    "export",
    "load",
    "load_recipe",
    "predict",
    "run",
]


def __getattr__(name: str) -> Any:
    """Imports a name when it is first used, so that `cropline --help` stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'cropline' has no attribute {name!r}")
    # The small install can load a model, and lacks what a run's result needs.
    module = "pipelines.result" if name == "RunResult" else "cropline._functions"
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return __all__
