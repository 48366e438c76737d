"""Runs tasks on Beam. Only their numbers pass through it; each worker reads and writes files."""

import functools
import os
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from components import files, progress
from components.errors import CroplineError
from components.recipe.schema import Beam
from components.stage.workers import Result, Task, cores

# Beam's default, DirectRunner, first tries to download and start Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

# Pillow releases the GIL, so threads keep a few cores busy and start at once. Processes take
# seconds to start, and pay off only with many cores and many images.
_CORES_FOR_PROCESSES = 5
_IMAGES_FOR_PROCESSES = 20_000


@dataclass(frozen=True)
class BeamWorkers:
    scratch: str
    settings: Beam
    threads_only: bool = False

    def light(self) -> "BeamWorkers":
        return replace(self, threads_only=True)

    def map(
        self,
        title: str,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> list[Result]:
        if not tasks:
            return []
        with self._job(title, work, tasks, sizes, None) as folder:
            done = (files.join(folder, f"results/{number}") for number in range(len(tasks)))
            return [pickle.loads(files.read(path)) for path in done]

    def combine(
        self,
        title: str,
        work: Callable[[Task], Result],
        merge: Callable[[Result, Result], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
    ) -> Result:
        with self._job(title, work, tasks, sizes, merge) as folder:
            merged: Result = pickle.loads(files.read(files.join(folder, "merged")))
            return merged

    @contextmanager
    def _job(
        self,
        title: str,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        sizes: Sequence[int],
        merge: Callable[[Result, Result], Result] | None,
    ) -> Iterator[str]:
        """Gives the folder of the finished job."""
        folder = files.join(self.scratch, uuid.uuid4().hex)
        try:
            for number, task in enumerate(tasks):
                files.write(files.join(folder, f"tasks/{number}"), pickle.dumps((work, task)))
            with (
                _watching(title, folder, sizes),
                beam.Pipeline(options=self._options(sum(sizes))) as pipeline,
            ):
                # Create reshuffles, which is what spreads the numbers over the workers.
                numbers = pipeline | beam.Create(range(len(tasks)))
                results = numbers | title >> beam.FlatMap(_perform, folder, bool(merge))
                if merge:
                    _ = results | beam.CombineGlobally(_Merge(merge)) | beam.Map(_keep, folder)
            if files.info(files.join(folder, "failure")):
                raise pickle.loads(files.read(files.join(folder, "failure")))
            yield folder
        finally:
            files.remove(folder)

    def _options(self, images: int) -> PipelineOptions:
        workers = self.settings.workers or cores()
        mode: str = self.settings.mode
        if mode == "auto":
            large = workers >= _CORES_FOR_PROCESSES and images >= _IMAGES_FOR_PROCESSES
            mode = "multi_processing" if large and not self.threads_only else "multi_threading"
        # Worker processes start with `python -m`, which would put the user's own `components`
        # folder, in the working directory, before ours.
        os.environ["PYTHONSAFEPATH"] = "1"
        return PipelineOptions(
            [
                f"--runner={LOCAL_RUNNER}",
                f"--direct_running_mode={mode}",
                f"--direct_num_workers={1 if mode == 'in_memory' else workers}",
                *self.settings.options,
            ]
        )


def _perform(number: int, folder: str, passes_on: bool) -> Iterator[Any]:
    failure = files.join(folder, "failure")
    # The folder is gone when the run was interrupted.
    if files.info(failure) or not files.info(task_file := files.join(folder, f"tasks/{number}")):
        return
    work, task = pickle.loads(files.read(task_file))
    try:
        result = work(task)
        kept = b"" if passes_on else pickle.dumps(result)
        files.write(files.join(folder, f"results/{number}"), kept)
    except (CroplineError, OSError) as error:
        # Beam would bury the message in a traceback, and retry what can't succeed.
        files.write(failure, pickle.dumps(error))
    else:
        yield from [result] * passes_on


class _Merge(beam.CombineFn):
    """Its accumulator is the merged result so far, or None."""

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge

    def create_accumulator(self) -> Any:
        return None

    def add_input(self, merged: Any, result: Any) -> Any:
        return self.merge_accumulators([merged, result])

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        parts = (part for part in accumulators if part is not None)
        return functools.reduce(self._merge, parts, next(parts, None))

    def extract_output(self, merged: Any) -> Any:
        return merged


def _keep(merged: Any, folder: str) -> None:
    files.write(files.join(folder, "merged"), pickle.dumps(merged))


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
