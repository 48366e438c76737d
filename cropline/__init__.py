"""cropline from Python: `load_recipe`, `run`, `load`, `predict`, `evaluate` and `export`."""

from pipelines.api import *  # noqa: F403
from pipelines.api import __all__ as __all__
