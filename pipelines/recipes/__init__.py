"""Ready recipes, which a TARGET of `recipe:NAME` selects."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from components.errors import InputError, nearest

if TYPE_CHECKING:
    from components.recipe import Recipe

PREFIX = "recipe:"


def names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.yaml"))


def path_of(name: str) -> str:
    if name not in names():
        raise InputError(f"There is no ready recipe {name}. {nearest(name, names())}")
    return str(Path(__file__).with_name(f"{name}.yaml"))


def load(target: str, overrides: Iterable[str] = ()) -> "Recipe":
    """Paths in a ready recipe are relative to the working directory."""
    from components.recipe import load_recipe

    if target.startswith(PREFIX):
        return load_recipe(path_of(target.removeprefix(PREFIX)), overrides, os.getcwd())
    return load_recipe(target, overrides)
