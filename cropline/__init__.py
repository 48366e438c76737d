"""cropline from Python: `load_recipe`, `run` and `predict`."""

from pipelines.api import *  # noqa: F403
from pipelines.api import __all__ as __all__
