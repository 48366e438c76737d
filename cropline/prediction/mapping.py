"""Applies the user's `data.map`, which is no part of a model, to records that come from outside."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from components.core import user_code
from components.core.artifacts.card import CODE_FOLDER, ModelCard
from components.core.errors import InputError, UnusableFileError
from components.core.features.values import Value
from components.core.recipe import Recipe
from components.core.storage import files
from components.example_gen.feature_records.part import RawRecord
from components.example_gen.feature_records.preprocessing import Preprocessor


def preprocessor_for(card: ModelCard, model: str | None, recipe: Recipe | None) -> Preprocessor:
    """Returns what reads a source's records as the training's were read, but for the filter."""
    name, folder = card.reading.map, None
    if name and recipe and recipe.data.map:
        name, folder = recipe.data.map, recipe.code_folder
    elif name and model and files.info(noted := files.join(model, CODE_FOLDER)):
        folder = os.fsdecode(files.read(noted))
    if name and folder is None:
        raise InputError(
            f"This model's records passed through data.map ({name}), which is no part of the "
            "model. Give the recipe with --recipe, so that these do too."
        )
    if name and folder:
        # So that a missing file is told once, and not for each record.
        user_code.load(name, folder)
    reading = card.reading.model_copy(update={"filter": None, "map": name})
    return Preprocessor(reading, folder or ".")


def mapped(record: Any, preprocessor: Preprocessor, card: ModelCard, place: str) -> Any:
    """Passes a record of plain values, as JSON has them, through the map."""
    if not isinstance(record, Mapping):
        return record
    features: dict[str, Any] = {}
    for name, given in record.items():
        try:
            features |= {} if given is None else {name: _value(given, name, card)}
        except (ValueError, TypeError, OverflowError):
            raise UnusableFileError(f"has a feature {name} that isn't numbers or text") from None
    shaped = preprocessor.apply(RawRecord(features, {}), place)
    return shaped.features if shaped else {}


def _value(given: Any, name: str, card: ModelCard) -> Value:
    known = card.inputs.get(name)
    has_uneven_rows = isinstance(given, list) and len({np.size(row) for row in given}) > 1
    value = Value.of(given, max(known.varying - 1, 0) if known else int(has_uneven_rows))
    # JSON writes 2.0 as 2.
    is_float = known and known.dtype == "float32" and value.dtype == "int64"
    return value._replace(flat=value.flat.astype(np.float32)) if is_float else value
