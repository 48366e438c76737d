"""Ready recipes, which a TARGET of `recipe:NAME` selects."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from components.core.errors import InputError, nearest

if TYPE_CHECKING:
    from components.core.recipe import Recipe

PREFIX = "recipe:"


def names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.yaml"))


def path_of(name: str) -> str:
    if name not in names():
        raise InputError(f"There is no ready recipe {name}. {nearest(name, names())}")
    return str(Path(__file__).with_name(f"{name}.yaml"))


def file_of(target: str) -> str:
    return path_of(target.removeprefix(PREFIX)) if target.startswith(PREFIX) else target


def load(target: str, overrides: Iterable[str] | None = ()) -> "Recipe":
    """Paths in a ready recipe are relative to the working directory."""
    from components.core.recipe import load_recipe

    home = os.getcwd() if target.startswith(PREFIX) else None
    return load_recipe(file_of(target), overrides or (), home)
