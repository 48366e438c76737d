"""Checkpoints: one file each, which appears whole or not at all, and whose checksums show damage.

Keras's own formats and `tf.train.Checkpoint` leave out the seed state of dropout, without which a
resumed run would part from an unbroken one. So a checkpoint is NumPy's zip of all the variables.
"""

import re
import zipfile
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core.errors import CroplineError
from components.core.progress import log
from components.core.storage import files
from components.trainer.loop import tracking
from components.trainer.loop.state import State

Arrays = list[NDArray[Any]]
_NAME = re.compile(r"epoch-\d+-step-\d+\.npz")
_FOLDER = re.compile(r"(\d+)-epochs")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")  # As `files.writing` names them.
_UNREADABLE = EOFError, KeyError, OSError, ValueError


class Checkpoint(NamedTuple):
    state: State
    variables: Arrays  # Of the model and the optimizers.
    best: Arrays  # The model's weights at the best epoch.
    metrics: dict[str, Any]  # Their running sums within the epoch.


class Checkpoints:
    """The checkpoints of one training, in `<root>/<epochs>-epochs/`."""

    def __init__(self, root: str, epochs: int, keep: int) -> None:
        self._root, self._epochs, self._keep = root, epochs, keep
        self.folder = files.join(root, f"{epochs}-epochs")
        self._writing: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes in the background, so that the devices don't wait for the disk."""
        self.wait()
        unchanging = checkpoint._replace(state=checkpoint.state.model_copy(deep=True))
        writer = ThreadPoolExecutor(1)
        self._writing = writer.submit(self._write, unchanging)
        writer.shutdown(wait=False)

    def wait(self) -> None:
        """Returns when the last checkpoint is written, or raises what kept it from that."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state
        arrays: dict[str, Any] = {
            "state": np.frombuffer(state.model_dump_json().encode(), np.uint8)
        }
        arrays |= {f"variable_{n}": value for n, value in enumerate(checkpoint.variables)}
        arrays |= {f"best_{n}": value for n, value in enumerate(checkpoint.best)}
        arrays |= {f"metric_{name}": value for name, value in checkpoint.metrics.items()}
        newest = _name(state.epoch, state.step)
        with files.writing(files.join(self.folder, newest)) as file:
            np.savez(file, **arrays)
        earlier = [name for name in _names(self.folder) if name <= newest]
        kept = {_name(0, 0), _name(state.best_epoch, 0), *earlier[-self._keep :]}
        for name in files.names(self.folder):
            # A later one is one that was found damaged.
            if _NAME.fullmatch(name) and name not in kept:
                files.remove(files.join(self.folder, name))

    def remove_partial_files(self) -> None:
        """Those that a kill has left. Call it before anything is being written."""
        for name in files.names(self.folder):
            if _PARTIAL.fullmatch(name):
                files.remove(files.join(self.folder, name))

    def newest(self) -> Checkpoint | None:
        """From this training or, where it has none yet, from the same with fewer epochs."""
        names = map(_FOLDER.fullmatch, files.names(self._root))
        planned = (int(name[1]) for name in names if name)
        for epochs in sorted((n for n in planned if n <= self._epochs), reverse=True):
            folder = files.join(self._root, f"{epochs}-epochs")
            paths = [files.join(folder, name) for name in _names(folder)]
            for path in reversed(paths):
                try:
                    return _load(path)
                except (zipfile.BadZipFile, zlib.error, NotImplementedError, *_UNREADABLE) as error:
                    message = "The checkpoint %s is damaged (%s). Trying the one before."
                    log.warning(message, path, error)
            if paths:
                raise CroplineError(
                    f"Every checkpoint in {folder} is damaged. Start again with --fresh."
                )
        return None

    def clear(self) -> None:
        """Removes what earlier trainings wrote. The root may also hold the user's own files."""
        for name in filter(_FOLDER.fullmatch, files.names(self._root)):
            folder = files.join(self._root, name)
            if checkpoints := _names(folder):
                tracking.remove_logs(folder)
            for checkpoint in checkpoints:
                files.remove(files.join(folder, checkpoint))


def _name(epoch: int, step: int) -> str:
    return f"epoch-{epoch:06d}-step-{step:09d}.npz"


def _names(folder: str) -> list[str]:
    return [name for name in files.names(folder) if _NAME.fullmatch(name)]


def _load(path: str) -> Checkpoint:
    with files.reading(path) as file, np.load(file) as arrays:
        variables, best = (
            [arrays[f"{kind}_{n}"] for n in range(sum(key.startswith(kind) for key in arrays))]
            for kind in ("variable", "best")
        )
        metrics = {k.removeprefix("metric_"): arrays[k] for k in arrays if k.startswith("metric_")}
        return Checkpoint(
            State.model_validate_json(arrays["state"].tobytes()), variables, best, metrics
        )
