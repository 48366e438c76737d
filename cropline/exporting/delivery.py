"""Puts an export where the user wants it: whole or not at all, and over nothing of theirs."""

import os
import uuid

from components.core import digests
from components.core.errors import InputError
from components.core.storage import files
from cropline import output_files
from cropline.exporting.notes import INPUT_NOTE


def check(path: str) -> None:
    """Refuses a path that is taken. A model has no checksum, so it is never replaced."""
    if files.info(path) or files.names(path):
        raise InputError(f"{path} exists already. Name another with -o.")
    if os.path.islink(path) or os.path.ismount(path):
        raise InputError(f"{path} is a link or a mount point. Name a new path inside it with -o.")
    output_files.check(path + INPUT_NOTE, "export note")


def deliver(made: str, path: str) -> list[str]:
    """Copies the model and its notes from the folder `made`, and returns their paths."""
    folder, model = os.path.split(path)
    notes = [name for name in files.names(made) if name != model]
    check(path)
    for name in set(notes) - {model + INPUT_NOTE}:
        _check_labels(files.join(folder, name), files.read(files.join(made, name)), path)
    staging = files.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        files.copy_folder(made, staging)
        # Whoever waits for the model finds its notes there.
        for name in [*notes, model]:
            files.move(files.join(staging, name), files.join(folder, name), last="saved_model.pb")
    finally:
        files.remove(staging)
    return [files.join(folder, name) for name in [model, *notes]]


def _check_labels(path: str, wanted: bytes, model: str) -> None:
    """A list of labels can hold no comment, so its checksum is in the note on the input."""
    if not output_files.exists(path):
        return
    present = files.read(path) if files.info(path) else b""
    note = output_files.unchanged(model + INPUT_NOTE, "export note") or b""
    if present != wanted and digests.of_bytes(present).encode() not in note:
        raise output_files.refusal(path)
