"""The released name of `components.core.recipe` and of its modules."""

import sys

from components.core.recipe import Recipe, load_recipe

__all__ = ["Recipe", "load_recipe"]

for _name in ("augment", "cluster", "data", "loading", "outputs", "schema", "training"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[f"components.core.recipe.{_name}"]
