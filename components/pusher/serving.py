"""The folder that TensorFlow Serving watches: `<version>/`, of which it serves the highest."""

from components import files
from components.errors import InputError
from components.stage import sealing
from components.trainer.export.card import ModelCard

# Not a number, so TensorFlow Serving doesn't look into it.
_STAGING = ".incoming"


def versions(folder: str) -> dict[int, str]:
    """Each version's folder, oldest first."""
    names = [name for name in files.names(folder) if name.isascii() and name.isdigit()]
    return {int(name): files.join(folder, name) for name in sorted(names, key=int)}


def model_in_service(folder: str) -> str | None:
    return next(reversed(versions(folder).values()), None)


def id_of(model: str) -> str | None:
    """None for a model that is damaged, or that someone else put there."""
    try:
        return ModelCard.load(model).id if sealing.is_intact(model) else None
    except (InputError, ValueError):
        return None


def publish(model: str, folder: str) -> tuple[int, bool]:
    """The version that serves `model`, and whether it is new."""
    known = versions(folder)
    if known and id_of(known[max(known)]) == ModelCard.load(model).id:
        return max(known), False
    version = max(known, default=0) + 1
    staging = files.join(folder, _STAGING)
    files.remove(staging)
    files.copy_folder(model, staging)
    sealing.seal(staging)
    files.rename_folder(staging, files.join(folder, str(version)))
    return version, True
