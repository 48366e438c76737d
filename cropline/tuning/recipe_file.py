"""The recipe that `tune` writes: the user's own keys, and the winner's."""

import os
from typing import Any

import yaml

from components.core.errors import InputError
from components.core.recipe import Recipe, loading
from components.core.storage import files
from components.core.storage.text import require_utf8
from cropline import output_files

_HEADING = "# Written by `cropline tune`."


def check(path: str) -> None:
    """Refuses, before any work, a place where the recipe can't or mustn't go."""
    require_utf8(files.absolute(path), "-o")
    if not path.lower().endswith((".yaml", ".yml")) or files.is_folder(path):
        raise InputError(f"-o takes a recipe's file name, which ends in .yaml, unlike {path}.")
    output_files.check(path, "tuned recipe")
    if not files.is_url(path) and not os.access(os.path.dirname(files.absolute(path)), os.W_OK):
        raise InputError(f"{path} can't be written: its folder is missing or read-only.")


def with_paths(values: dict[str, Any], recipe: Recipe, home: str | None = None) -> dict[str, Any]:
    """Returns the keys with the recipe's resolved paths. Those below `home` become relative."""
    paths = {"data.path": recipe.data.path, "data.corrections": recipe.data.corrections}
    local = recipe.model.weights not in ("pretrained", "random")
    local |= os.path.isdir(os.path.join(recipe.code_folder, recipe.model.backbone))  # A preset.
    if home is None or "code_folder" in values or local or recipe.names_own_code:
        paths["code_folder"] = recipe.code_folder

    def shortened(path: str) -> str:
        return os.path.relpath(path, home) if home and f"{path}/".startswith(f"{home}/") else path

    return loading.with_settings(values, ((k, shortened(p)) for k, p in paths.items() if p))


def write(path: str, values: dict[str, Any], result: dict[str, Any]) -> None:
    values = loading.with_settings(values, result["settings"].items())
    text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
    output_files.write(path, f"{_HEADING}\n{text}".encode(), "tuned recipe")
