"""Runs tasks on Beam. Only their numbers pass through it; each worker reads and writes files.

A shard is named by its contents and appears whole, so a retried bundle does no harm. TFX's Beam
executor base isn't used, since it puts Beam's options into the cache key.
"""

import errno
import os
import pickle
import re
import socket
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from unittest import mock

import apache_beam as beam
import joblib

from components.core import progress
from components.core.errors import CroplineError
from components.core.recipe.schema import Beam
from components.core.stage import beam_job
from components.core.stage.workers import Result, Sizes, Task, Work, Workers
from components.core.storage import files, full_disk

# Beam's default, DirectRunner, first tries to download and start Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

# Pillow releases the GIL, so threads keep a few cores busy and start at once. Processes take
# seconds to start, and pay off only with many cores and many images.
_CORES_FOR_PROCESSES = 5
_IMAGES_FOR_PROCESSES = 20_000
# Below this many images, starting Beam would take about as long as decoding or copying them.
_DECODED_FOR_BEAM = 256
_COPIED_FOR_BEAM = 4096


@dataclass(frozen=True)
class BeamWorkers(Workers):
    scratch: str
    settings: Beam
    threads_only: bool = False
    least_for_beam: int = 0  # Images.

    def threaded(self) -> "BeamWorkers":
        return replace(self, threads_only=True)

    def for_update(self) -> "BeamWorkers":
        return replace(self, least_for_beam=_DECODED_FOR_BEAM)

    def for_copying(self) -> "BeamWorkers":
        return replace(self.threaded(), least_for_beam=_COPIED_FOR_BEAM)

    def results(
        self, title: str, work: Work[Task, Result], tasks: Sequence[Task], sizes: Sizes
    ) -> Iterator[Result]:
        is_small = sum(sizes) < self.least_for_beam and self.settings == Beam()
        if is_small or not tasks:
            yield from super().results(title, work, tasks, sizes)
            return
        folder = files.join(self.scratch, uuid.uuid4().hex)
        try:
            for number, task in enumerate(tasks):
                files.write(files.join(folder, f"tasks/{number}"), pickle.dumps((work, task)))
            with (
                _watching(title, folder, sizes),
                # Worker processes start with `python -m`, which would otherwise put the user's
                # own `components` folder, in the working directory, before ours.
                mock.patch.dict(os.environ, PYTHONSAFEPATH="1"),
            ):
                _run(title, folder, len(tasks), self._flags(sum(sizes)))
            if files.info(files.join(folder, "failure")):
                raise pickle.loads(files.read(files.join(folder, "failure")))
            done = (files.join(folder, f"results/{number}") for number in range(len(tasks)))
            yield from (pickle.loads(files.read(path)) for path in done)
        finally:
            files.remove(folder)

    def _flags(self, images: int) -> list[str]:
        workers = self.settings.workers or joblib.cpu_count()
        mode: str = self.settings.mode
        if mode == "auto":
            large = workers >= _CORES_FOR_PROCESSES and images >= _IMAGES_FOR_PROCESSES
            mode = "multi_processing" if large and not self.threads_only else "multi_threading"
        return [
            f"--runner={LOCAL_RUNNER}",
            f"--direct_running_mode={mode}",
            f"--direct_num_workers={1 if mode == 'in_memory' else workers}",
            *self.settings.options,
        ]


class WorkerAccessError(CroplineError):
    """A worker can't use the workspace, and so can't leave its failure there."""


def _run(title: str, folder: str, tasks: int, flags: Sequence[str]) -> None:
    # Create reshuffles, which is what spreads the numbers over the workers.
    transform = beam.Create(range(tasks)) | title >> beam.Map(_perform, folder)
    try:
        beam_job.run(transform, flags)
    except Exception as error:
        # Most runners pass on only the text of a worker's traceback.
        if full_disk.caused(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), folder) from error
        said = re.search(r"The Beam worker on [\w.-]+ can't .*? same credentials\.", str(error))
        if said:
            raise WorkerAccessError(said[0]) from error
        raise


def _perform(number: int, folder: str) -> None:
    try:
        _leave_result(number, folder)
    except BaseException:
        # Beam prints a failure before it tells the runner, which waits forever if printing fails.
        full_disk.ignore_write_errors("stderr")
        raise


def _leave_result(number: int, folder: str) -> None:
    failure, result = files.join(folder, "failure"), files.join(folder, f"results/{number}")
    try:
        # Dask runs a lost worker's finished tasks again.
        if files.info(failure) or files.info(result):
            return
        work, task = pickle.loads(files.read(files.join(folder, f"tasks/{number}")))
        try:
            files.write(result, pickle.dumps(work(task)))
        except (CroplineError, OSError) as error:
            # Beam would bury the message in a traceback, and retry what can't succeed.
            files.write(failure, pickle.dumps(error))
    except (CroplineError, OSError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
        raise WorkerAccessError(
            f"The Beam worker on {socket.gethostname()} can't use the workspace: "
            f"{' '.join(reason.split()).rstrip('.')}. Each worker needs the workspace and the data "
            "at the same paths as the stage or, for a bucket, the same credentials."
        ) from error


@contextmanager
def _watching(title: str, folder: str, sizes: Sequence[int]) -> Iterator[None]:
    finished = threading.Event()
    with progress.track(title, sum(sizes)) as advance:

        def watch() -> None:
            while not finished.wait(0.5):
                with suppress(CroplineError):  # The bucket may be away for a moment.
                    names = files.names(files.join(folder, "results"))
                    advance(sum(sizes[int(name)] for name in names if name.isdigit()))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
