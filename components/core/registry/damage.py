"""Finds that a pushed version is damaged, and says what puts a whole one in service."""

import posixpath

from components.core.errors import InputError
from components.core.registry import serving
from components.core.stage import sealing
from components.core.storage import files


def describe(model: str) -> str | None:
    """Returns a message if the model is damaged. An export has no list of files to check."""
    if not files.info(files.join(model, sealing.FILE)) or sealing.is_intact(model):
        return None
    folder, name = posixpath.split(files.absolute(model))
    newest = serving.newest(folder)
    is_in_service = newest is not None and str(newest.number) == name
    advice = _remedy(newest, folder) if newest and is_in_service else "Use another version or copy."
    return f"{model} is damaged. {advice}"


def check(model: str) -> None:
    if message := describe(model):
        raise InputError(message)


def in_service(folder: str) -> str | None:
    """Returns a message if the model in service is damaged. `folder` holds the versions."""
    model = serving.model_in_service(folder)
    return describe(model) if model else None


def _remedy(damaged: serving.Version, folder: str) -> str:
    if damaged.release.restores is None:
        return f"A run{' with --accept' * bool(damaged.release.accepted)} pushes its model again."
    # No run pushes while a rollback holds, and a run's model may be the one that was rolled back.
    whole = [version for version in serving.history(folder) if version.is_intact]
    if not whole:
        return "No version is whole. Run `cropline rollback --release`, and train a new model."
    number = next((v for v in whole if v.card.id == damaged.card.id), whole[0]).number
    return f"`cropline rollback {number}` puts a whole version in service."
