"""Runs the trials in another process, which can crash or be stopped without ending `tune`."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe
from typing import Any, NamedTuple

import pandas as pd

from components.core import progress
from components.core.errors import CroplineError
from components.core.recipe import Recipe
from pipelines.workspace import Workspace

_SECONDS_TO_SAVE = 5  # For a training to write its checkpoint, once it is told to stop.


class TuningData(NamedTuple):
    kind: str
    digest: str  # Of train and val.
    examples: dict[str, int]
    classes: int
    source_side: float = 0.0  # Of a square with the area of a usual image, or box, in the source.
    passes_parts: bool = False  # Whether the model has a good class.


class Outcome(NamedTuple):
    metrics: dict[str, float]
    scores: pd.DataFrame
    seconds_per_embedding: float | None = None


class OutOfTimeError(Exception):
    pass


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Calls the methods of a `TrialRunner`. `deadline` is on the clock of `time.monotonic`."""

    def __init__(self, workspace: Workspace, recipe: Recipe, deadline: float) -> None:
        self._arguments, self.deadline = (workspace, recipe), deadline
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError
        try:
            if self._process is None:
                self._start()
            self._connection.send((method, arguments))
            return self._answer()
        except (EOFError, ConnectionError):
            status = self._stop()
            hint = " It may have run out of memory." * (status == -signal.SIGKILL)
            raise CroplineError(f"The trial's process ended with status {status}.{hint}") from None

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # In its own session, so that Ctrl-C reaches only this process, which then stops it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}_process", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection.send(self._arguments)

    def _answer(self) -> Any:
        with contextlib.ExitStack() as bar:
            advance: progress.Advance = lambda _done: None  # noqa: E731
            while time.monotonic() < self.deadline:
                if not self._connection.poll(self.deadline - time.monotonic()):
                    break
                kind, value = self._connection.recv()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                if kind == "done":
                    advance(value)
                else:
                    bar.close()
                    advance = bar.enter_context(progress.track(*value))
        self._stop()
        raise OutOfTimeError

    def _stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        self._connection.close()
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_SAVE)
        with contextlib.suppress(ProcessLookupError), process:
            os.killpg(process.pid, signal.SIGKILL)
        return process.returncode

    def __exit__(self, *_: object) -> None:
        self._stop()
