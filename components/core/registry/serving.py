"""The folder that TensorFlow Serving watches: `<version>/`, of which it serves the highest.

A published version is never edited. Its release note also carries on what earlier ones knew.

A version is a copy, which no damage to an artifact reaches. It appears by one rename or, in a
bucket, with its `saved_model.pb` written last.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from components.core.artifacts import fast_engine
from components.core.artifacts.card import EXTRA, HELD_OUT_PHOTOS, ModelCard
from components.core.artifacts.card import FILE as CARD
from components.core.errors import InputError, some
from components.core.progress import log
from components.core.stage import sealing
from components.core.storage import files

FOLDER = "serving"  # In a workspace.
_RELEASE = f"{EXTRA}/release.json"
_GRAPH = "saved_model.pb"
# Not numbers, so TensorFlow Serving doesn't look into them.
_STAGING = ".incoming"
_RELEASED = ".released"


Note = TypeVar("Note", bound=BaseModel)


class Release(BaseModel):
    run: str = ""
    accepted: str | None = None  # Why it was pushed although the gate refused it.
    best: list[str] = []  # The ids of the models that later candidates are also compared with.
    engine: str = ""  # The one that the gate scored. With TensorFlow, the version has no other.
    restores: int | None = None  # For a rollback, the version that first served this model.
    withdrawn: list[str] = []  # The ids of all the models that were rolled back.


class Version(NamedTuple):
    number: int
    folder: str
    card: ModelCard
    release: Release

    @property
    def mark(self) -> str:
        """Names the version in cache keys. A rollback has the mark of the version it restores."""
        return f"{self.release.restores or self.number} {self.card.id}"

    @property
    def is_intact(self) -> bool:
        return sealing.is_intact(self.folder)


def versions(folder: str) -> dict[int, str]:
    """Returns each version's folder, oldest first, without one that is still uploading."""
    names = [name for name in files.names(folder) if name.isascii() and name.isdigit()]
    names.sort(key=int)
    while files.is_url(folder) and names and not files.info(files.join(folder, names[-1], _GRAPH)):
        names.pop()
    return {int(name): files.join(folder, name) for name in names}


def model_in_service(folder: str) -> str | None:
    return next(reversed(versions(folder).values()), None)


def _read(kind: type[Note], path: str) -> Note | None:
    try:
        return kind.model_validate_json(files.read(path))
    except (ValueError, FileNotFoundError):
        return None


def history(folder: str) -> Iterator[Version]:
    """Yields the versions that cropline pushed, newest first, damaged ones too."""
    folders = list(reversed(versions(folder).items()))
    for place, (number, path) in enumerate(folders):
        card = _read(ModelCard, files.join(path, CARD))
        release = _read(Release, files.join(path, _RELEASE))
        if not (release or files.info(files.join(path, sealing.FILE))):
            continue
        if release is None:
            older = (_read(Release, files.join(other, _RELEASE)) for _, other in folders[place:])
            release = Release(withdrawn=next(filter(None, older), Release()).withdrawn)
        yield Version(number, path, card or ModelCard(id=f"damaged {number}"), release)


def newest(folder: str) -> Version | None:
    return next(history(folder), None)


def not_withdrawn(folder: str) -> Iterator[Version]:
    """Yields the versions of `history` whose model was not rolled back."""
    withdrawn = None
    for version in history(folder):
        withdrawn = version.release.withdrawn if withdrawn is None else withdrawn
        if version.card.id not in withdrawn:
            yield version


def newest_other(folder: str, fact: Literal["id", "data"], value: str) -> Version | None:
    """Returns the newest version of another model, or of other data, for cache keys."""
    return next((v for v in not_withdrawn(folder) if getattr(v.card, fact) != value), None)


def baseline(folder: str) -> Version | None:
    """Returns the model in service or, where that is damaged, the one before."""
    return next((version for version in not_withdrawn(folder) if version.is_intact), None)


def baselines(folder: str) -> list[Version]:
    """Returns the versions that the gate compares with: the one in service, and the best."""
    kept = [first] if (first := baseline(folder)) else []
    wanted = set(first.release.best) - {first.card.id} if first else set()
    for version in not_withdrawn(folder):
        if not wanted:
            break
        if version.card.id in wanted and version.is_intact:
            wanted.remove(version.card.id)
            kept.append(version)
    return kept


def id_of(model: str) -> str | None:
    """Returns a model's id, or None if it is damaged or not one of cropline's."""
    try:
        return ModelCard.load(model).id if sealing.is_intact(model) else None
    except (InputError, ValueError):
        return None


def held(folder: str) -> Version | None:
    """Returns the version that a rollback holds in service, if any."""
    version = newest(folder)
    if version is None or version.release.restores is None:
        return None
    return None if files.info(files.join(folder, _RELEASED, str(version.number))) else version


def release_hold(folder: str) -> Version | None:
    if version := held(folder):
        files.write(files.join(folder, _RELEASED, str(version.number)), b"")
    return version


def obstacle(model_id: str, folder: str) -> str | None:
    """Says why a rollback forbids pushing this model, or returns None."""
    version = newest(folder)
    if version is None or version.card.id == model_id:
        return None
    if model_id in version.release.withdrawn:
        return "this model was rolled back"
    if held(folder):
        return f"a rollback holds version {version.number}, until `cropline rollback --release`"
    return None


def publish(
    model: str, folder: str, release: Release | None = None, blessing: str | None = None
) -> tuple[int, bool]:
    """Publishes `model` unless it is in service. Returns its version, and whether that is new.

    The version takes along the record of held-out photos, if the folder `blessing` has one.
    """
    known, before, release = versions(folder), newest(folder), release or Release()
    changes: dict[str, object] = {"withdrawn": before.release.withdrawn if before else []}
    if known and id_of(known[max(known)]) == ModelCard.load(model).id:
        if fast_engine.name_of(known[max(known)]) == (release.engine or fast_engine.name_of(model)):
            return max(known), False
        if hold := held(folder):  # Another engine for the same model doesn't end a rollback.
            changes["restores"] = hold.release.restores
    release = release.model_copy(update=changes)
    return _add_version(model, folder, release, blessing), True


def roll_back(folder: str, number: int | None = None) -> Version:
    """Publishes an earlier model again, since TensorFlow Serving takes the highest version."""
    published = list(history(folder))
    if not published:
        raise InputError(f"{folder} has no model, so there is nothing to roll back.")
    current = published[0]
    if number is None:
        others = (
            version for version in not_withdrawn(folder) if version.card.id != current.card.id
        )
        before = current.release.restores or current.number
        wanted = next((v for v in others if v.number < before and v.is_intact), None)
    else:
        wanted = next((version for version in published if version.number == number), None)
    if wanted is None or not wanted.is_intact:
        which = "earlier version" if number is None else f"version {number}"
        kept = some((str(version.number) for version in published), 10)
        raise InputError(f"There is no whole {which} to go back to. {folder} has {kept}.")
    if wanted.card.id == current.card.id and current.is_intact:
        raise InputError(f"The model of version {wanted.number} is in service already.")
    withdrawn = sorted({*current.release.withdrawn, current.card.id} - {wanted.card.id})
    changes = {"restores": wanted.release.restores or wanted.number, "withdrawn": withdrawn}
    release = wanted.release.model_copy(update=changes)
    added = _add_version(wanted.folder, folder, release)
    return Version(added, files.join(folder, str(added)), wanted.card, release)


def _add_version(model: str, folder: str, release: Release, blessing: str | None = None) -> int:
    number = max(versions(folder), default=0) + 1
    staging, target = files.join(folder, _STAGING), files.join(folder, str(number))
    files.remove(staging)
    files.remove(files.join(folder, _RELEASED, str(number)))  # Of one that was deleted by hand.
    files.copy_folder(model, staging)
    if release.engine == fast_engine.TENSORFLOW:
        fast_engine.remove(staging)
    files.write(files.join(staging, _RELEASE), release.model_dump_json(indent=1).encode())
    if blessing and files.info(photos := files.join(blessing, HELD_OUT_PHOTOS)):
        files.write(files.join(staging, EXTRA, HELD_OUT_PHOTOS), files.read(photos))
    sealing.seal(staging)
    files.move(staging, target, last=_GRAPH)
    if ModelCard.load(target).kind == "images" and not fast_engine.FastEngine.of_model(target):
        log.warning(
            "Version %d runs only in TensorFlow, so a small install can't serve it.", number
        )
    return number


def remove(version: str) -> None:
    """Deletes a version. It is renamed first, so that a kill leaves no partial version."""
    if not files.is_url(version):
        files.remove(staging := files.join(version.rpartition("/")[0], _STAGING))
        files.move(version, version := staging)
    files.remove(version)
