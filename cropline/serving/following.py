"""Keeps the newest whole version of a model loaded and warm, through pushes and rollbacks."""

import gc
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from components.core.artifacts import card as cards
from components.core.errors import CroplineError
from components.core.inference import loading
from components.core.inference.served import ServedModel
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.registry import damage, serving
from components.core.storage import files
from components.example_gen.feature_records.preprocessing import Preprocessor
from cropline.prediction import mapping
from cropline.serving import allocator, metrics
from cropline.serving.watching import Watch

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_LOOKS_IN_A_BUCKET = 5
_SECONDS_BEFORE_A_RETRY = 60


class Version(NamedTuple):
    number: int
    path: str
    written: files.FileInfo | None  # Tells it from an earlier version that had the same number.

    @classmethod
    def at(cls, number: int, path: str) -> "Version":
        return cls(number, path, files.info(files.join(path, cards.FILE)))


@dataclass(frozen=True)
class Loaded:
    version: Version
    model: ServedModel
    preprocessor: Preprocessor  # For feature records.
    watch: Watch | None = None


class Failure(NamedTuple):
    version: Version
    reason: str
    when: float
    is_rollback: bool  # Whether it has withdrawn the model that is loaded.


class Follower:
    """`source` is a folder of numbered versions, or one model."""

    def __init__(self, source: str, recipe: Recipe | None) -> None:
        self._source, self._recipe = source, recipe
        self.failure: Failure | None = None  # That of a version newer than the one in use.
        self.current = self._first()
        metrics.version.set(self.current.version.number)

    def _newest(self) -> Version:
        if versions := serving.versions(self._source):
            return Version.at(max(versions), versions[max(versions)])
        name = self._source.rpartition("/")[2]
        return Version.at(int(name) if name.isascii() and name.isdigit() else 1, self._source)

    def _candidates(self) -> Iterator[Version]:
        yield (newest := self._newest())
        for version in serving.not_withdrawn(self._source):
            if version.number != newest.number:
                yield Version.at(version.number, version.folder)

    def _first(self) -> Loaded:
        errors = []
        for version in self._candidates():
            try:
                loaded = self._load(version)
            except CroplineError as error:
                errors.append((version, error))
                continue
            if errors:
                self._report(*errors[0], loaded)
            return loaded
        raise errors[0][1]

    def _load(self, version: Version) -> Loaded:
        path = version.path
        if message := damage.describe(path):
            raise CroplineError(message)
        try:
            card = cards.ModelCard.load(path)
            preprocessor = mapping.preprocessor_for(card, path, self._recipe)
            model = loading.load(path, self._recipe.resources if self._recipe else None)
            model.warm_up()
            watch = Watch.of(card, path)
        except CroplineError:
            raise
        except Exception as error:  # A damaged model makes TensorFlow raise almost anything.
            raise CroplineError(f"{path} can't be loaded: {str(error)[-300:]}") from error
        return Loaded(version, model, preprocessor, watch)

    def _report(self, version: Version, error: Exception, staying: Loaded) -> None:
        newest = serving.newest(self._source)
        is_rollback = newest is not None and staying.model.card.id in newest.release.withdrawn
        if self.failure is None or self.failure.version != version:
            metrics.load_failures.inc()
            fate = "was rolled back, so nothing is served" if is_rollback else "stays in service"
            log.warning("%s Version %d %s.", error, staying.version.number, fate)
        self.failure = Failure(version, str(error), time.monotonic(), is_rollback)

    def refresh(self) -> None:
        """Takes up the newest version. Requests that have begun finish with the one before."""
        newest = self._newest()
        if newest == self.current.version:
            self.failure = None
            return
        failed = self.failure.when if self.failure and self.failure.version == newest else -math.inf
        if time.monotonic() - failed < _SECONDS_BEFORE_A_RETRY:
            return
        try:
            self.current, self.failure = self._load(newest), None
        except CroplineError as error:
            self._report(newest, error, self.current)
        else:
            metrics.version.set(newest.number)
            log.info("Serving version %d.", newest.number)
        gc.collect()  # A model's graphs hold each other, so only this frees the earlier one.

    def follow(self, stop: threading.Event) -> None:
        is_remote, said = files.is_url(self._source), ""
        seconds = _SECONDS_BETWEEN_LOOKS_IN_A_BUCKET if is_remote else _SECONDS_BETWEEN_LOOKS
        while not stop.wait(seconds):
            try:
                self.refresh()
                allocator.trim()
                said = ""
            except Exception as error:  # The storage may be away for a while.
                if said != (said := str(error)):
                    log.warning("%s can't be read: %s", self._source, error)
