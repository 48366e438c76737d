"""The typed settings of a run."""

from components.recipe.loading import load_recipe
from components.recipe.schema import Recipe

__all__ = ["Recipe", "load_recipe"]
