"""Runs tasks on Beam. Only their numbers pass through it; each worker reads and writes files."""

import os
import pickle
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest import mock

import apache_beam as beam
import joblib
from apache_beam.options.pipeline_options import PipelineOptions

from components.core import progress
from components.core.errors import CroplineError
from components.core.recipe.schema import Beam
from components.core.stage.workers import Result, Sizes, Task, Work, Workers
from components.core.storage import files

# Beam's default, DirectRunner, first tries to download and start Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

# Pillow releases the GIL, so threads keep a few cores busy and start at once. Processes take
# seconds to start, and pay off only with many cores and many images.
_CORES_FOR_PROCESSES = 5
_IMAGES_FOR_PROCESSES = 20_000


@dataclass(frozen=True)
class BeamWorkers(Workers):
    scratch: str
    settings: Beam
    threads_only: bool = False

    def threaded(self) -> "BeamWorkers":
        return replace(self, threads_only=True)

    def results(
        self, title: str, work: Work[Task, Result], tasks: Sequence[Task], sizes: Sizes
    ) -> Iterator[Result]:
        if not tasks:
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
                beam.Pipeline(options=self._options(sum(sizes))) as pipeline,
            ):
                # Create reshuffles, which is what spreads the numbers over the workers.
                _ = pipeline | beam.Create(range(len(tasks))) | title >> beam.Map(_perform, folder)
            if files.info(files.join(folder, "failure")):
                raise pickle.loads(files.read(files.join(folder, "failure")))
            done = (files.join(folder, f"results/{number}") for number in range(len(tasks)))
            yield from (pickle.loads(files.read(path)) for path in done)
        finally:
            files.remove(folder)

    def _options(self, images: int) -> PipelineOptions:
        workers = self.settings.workers or joblib.cpu_count()
        mode: str = self.settings.mode
        if mode == "auto":
            large = workers >= _CORES_FOR_PROCESSES and images >= _IMAGES_FOR_PROCESSES
            mode = "multi_processing" if large and not self.threads_only else "multi_threading"
        return PipelineOptions(
            [
                f"--runner={LOCAL_RUNNER}",
                f"--direct_running_mode={mode}",
                f"--direct_num_workers={1 if mode == 'in_memory' else workers}",
                *self.settings.options,
            ]
        )


def _perform(number: int, folder: str) -> None:
    failure = files.join(folder, "failure")
    # The folder is gone when the run was interrupted.
    if files.info(failure) or not files.info(task_file := files.join(folder, f"tasks/{number}")):
        return
    work, task = pickle.loads(files.read(task_file))
    try:
        files.write(files.join(folder, f"results/{number}"), pickle.dumps(work(task)))
    except (CroplineError, OSError) as error:
        # Beam would bury the message in a traceback, and retry what can't succeed.
        files.write(failure, pickle.dumps(error))


@contextmanager
def _watching(title: str, folder: str, sizes: Sequence[int]) -> Iterator[None]:
    finished = threading.Event()
    with progress.track(title, sum(sizes)) as advance:

        def watch() -> None:
            while not finished.wait(0.5):
                names = files.names(files.join(folder, "results"))
                advance(sum(sizes[int(name)] for name in names if name.isdigit()))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
