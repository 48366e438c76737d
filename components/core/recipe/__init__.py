"""The typed settings of a run."""

from components.core.recipe.loading import load_recipe
from components.core.recipe.schema import Recipe

__all__ = ["Recipe", "load_recipe"]
