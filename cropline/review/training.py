"""Does the work of "Train again": `cropline run` in a process of its own, one at a time.

The run belongs to the server and not to a tab, so every tab sees it and closing one changes
nothing.
"""

import itertools
import json
import os
import queue
import re
import shlex
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from components.core.progress import log
from components.core.registry import serving
from cropline.review import verdict
from cropline.review.verdict import Message
from pipelines.lock import LockedError, locked
from pipelines.workspace import Workspace

Outputs = dict[str, str]  # The folder of each of a run's artifacts, by its name.

_CROPLINE = sys.executable, "-P", "-c", "from cropline.cli.main import main; main()"
_SECONDS_TO_SAVE = 30  # For a training to write its checkpoint, once it is told to stop.
_STAGE_LINE = re.compile(r"\[(\d+)/(\d+)\] (\w+)")
_STAGE_WORDS = {
    "example_gen": "Reading the images",
    "validator": "Checking the data",
    "transform": "Preparing the images",
    "embedder": "Embedding the images",
    "label_audit": "Checking the labels",
    "trainer": "Training the model",
    "evaluator": "Scoring the model",
    "pusher": "Publishing, if it passed",
}


class Status(Message):
    """What the page shows of the newest training."""

    id: str = ""
    state: Literal["idle", "running", "stopping", "refreshing"] = "idle"
    progress: float = 0
    report: str | None = None


class Training:
    """Requests call `start` and `stop`, while the main thread is in `follow`."""

    def __init__(self, arguments: Sequence[str], workspace: Workspace) -> None:
        """`arguments` are those of the `cropline` command."""
        self.command = shlex.join(["cropline", *arguments])
        self.status = Status()
        self._arguments, self._workspace = arguments, workspace
        self._process: subprocess.Popen[str] | None = None
        self._started: queue.Queue[subprocess.Popen[str]] = queue.Queue()
        self._turn = threading.RLock()

    def start(self) -> None:
        """Starts a run, unless one is under way."""
        with self._turn:
            if self.status.state != "idle":
                return
            try:
                with locked(self._workspace, "review"):
                    pass  # The run would find that out too, but only after its imports.
            except LockedError as error:
                lines = [str(error), "Your decisions are saved. Train again when it has ended."]
                self.status = Status(id=_new_id(), heading="Another run is under way.", lines=lines)
                return
            # In its own session, so that Ctrl-C reaches only the server, which then stops it.
            self._process = subprocess.Popen(
                [*_CROPLINE, *self._arguments, "--json"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | {"TTY_COMPATIBLE": "0"},  # Plain lines, also with FORCE_COLOR.
                errors="replace",
                start_new_session=True,
            )
            self.status = Status(id=_new_id(), state="running", heading="Starting the training…")
            self._started.put(self._process)

    def stop(self) -> None:
        """Interrupts the run as Ctrl-C would, and kills it if it doesn't end."""
        with self._turn:
            if self.status.state != "running" or not self._process:
                return
            self._update(state="stopping", heading="Stopping the training…", lines=[])
            _signal(self._process, signal.SIGINT)
            killer = threading.Timer(_SECONDS_TO_SAVE, _signal, [self._process, signal.SIGKILL])
            killer.daemon = True
            killer.start()

    def follow(self, refresh: Callable[[Outputs], None]) -> None:
        """Follows each run, and calls `refresh` after one that has a verdict. Ctrl-C ends it."""
        try:
            while True:
                process = self._started.get()
                log.info("Training again, as the page asked: %s", self.command)
                if outputs := self._await_verdict(process):
                    self._refresh(refresh, outputs)
        finally:
            if self._process and self._process.poll() is None:
                log.info("Stopping the training. Your decisions are saved.")
                self.stop()
                self._process.wait()

    def _await_verdict(self, process: subprocess.Popen[str]) -> Outputs:
        before = serving.newest(self._workspace.serving)
        printed: list[str] = []
        # The result can be longer than a pipe holds, so both streams are read at once.
        reader = threading.Thread(target=lambda: printed.extend(process.stdout or ()), daemon=True)
        reader.start()
        last_lines = self._show_progress(process)
        reader.join()
        with process:
            status = process.wait()
        now = serving.newest(self._workspace.serving)
        result = json.loads(printed[-1]) if printed and printed[-1].endswith("}\n") else {}
        if result:
            message = verdict.of_result(result, before, now)
        elif self.status.state == "stopping":
            message = verdict.of_stop(now)
        else:
            message = verdict.of_failure(_reason(last_lines, status), now)
        if message.tone == "bad":  # What mends it may be one more option, such as --accept.
            message.lines.append(f"The command was: {self.command}")
        log.info("%s", message.heading)
        state = "refreshing" if result else "idle"
        self._update(**dict(message), state=state, report=result.get("report"))
        stages = result.get("stages", {}).values()
        return {name: folder for stage in stages for name, folder in stage["outputs"].items()}

    def _show_progress(self, process: subprocess.Popen[str]) -> list[str]:
        """Reads the run's messages to their end, and returns those since its last stage began."""
        lines: list[str] = []
        for line in filter(None, map(str.rstrip, process.stderr or ())):
            shown: dict[str, object] = {}
            if stage := _STAGE_LINE.fullmatch(line):
                place, total, name = stage.groups()
                heading = f"Step {place} of {total}: {_STAGE_WORDS.get(name, name)}…"
                shown = {"heading": heading, "lines": [], "progress": int(place) / (int(total) + 1)}
                lines = []
            else:
                lines.append(line)
                shown = {"lines": [line.strip()]} if line.startswith(" ") else {}
            with self._turn:
                if self.status.state == "running":
                    self._update(**shown)
        return lines

    def _refresh(self, refresh: Callable[[Outputs], None], outputs: Outputs) -> None:
        try:
            refresh(outputs)
        except Exception as error:  # The review goes on with the queue that it has.
            traceback.print_exc()
            self._update(lines=[*self.status.lines, f"The queue couldn't be refreshed. {error}"])
        self._update(state="idle")

    def _update(self, **changes: object) -> None:
        with self._turn:
            self.status = self.status.model_copy(update=changes)


def _new_id() -> str:
    return uuid.uuid4().hex


def _signal(process: subprocess.Popen[str], number: int) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _reason(last_lines: list[str], status: int) -> list[str]:
    """Returns the run's error, which follows its stage's indented messages."""
    if status < 0:
        hint = " It may have run out of memory." * (status == -signal.SIGKILL)
        return [f"Its process was ended by signal {-status}.{hint}"]
    error = itertools.dropwhile(lambda line: line.startswith(" "), last_lines)
    return list(error) or [f"Its process ended with status {status}."]
