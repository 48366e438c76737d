"""What the user sees: messages and progress on standard error, results on standard output."""

import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import util

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from components.core import printable, progress
from components.core.errors import CroplineError
from components.core.progress import duration
from components.core.storage import full_disk

# Without a terminal, a long piece of work says how far it is this often.
_SECONDS_BETWEEN_LINES = 30


def open_in_browser(url: str) -> None:
    import webbrowser

    # Without a desktop, Python would start a text browser.
    if sys.platform == "darwin" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(url)


class Terminal(logging.Handler):
    """Holds its own copies of both streams, so that the libraries' can go to a log.

    `say` and `write` take one line, or a list of lines. A line break inside a line is escaped, so
    that no name can print a line of its own.
    """

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Shows the stages' messages, and turns a failure into a sentence and an exit status."""
        self._out, errors = (
            os.fdopen(os.dup(n), "w", 1, errors="backslashreplace") for n in (1, 2)
        )
        self._console = Console(
            file=errors, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._log: str | None = None
        self.indent = ""
        self.is_quiet = False
        progress.log.setLevel(logging.INFO)
        progress.log.addHandler(self)
        progress.log.propagate = False
        try:
            with progress.shown_on(self.bar):
                yield
        except (Exception, KeyboardInterrupt) as error:
            raise SystemExit(self.explain(error)) from None
        finally:
            progress.log.removeHandler(self)

    def say(self, text: str | Iterable[str] = "", style: str | None = None) -> None:
        if self.is_quiet:
            return
        lines = [self.indent + line if line else "" for line in printable.joined(text).split("\n")]
        self._console.print("\n".join(lines), style=style)

    def write(self, text: str | Iterable[str]) -> None:
        self._write(printable.joined(text))

    def write_json(self, value: object, prefix: str = "") -> None:
        self._write(prefix + json.dumps(value))  # It is printable ASCII, and is never cut.

    def write_csv(self, row: str) -> None:
        """A file or a pipe gets the line breaks in a quoted cell, which belong to its value."""
        lines = [row] if self._out.isatty() else row.split("\n")
        self._write("\n".join(map(printable.escaped, lines)))

    def _write(self, text: str) -> None:
        if self._out.isatty() and self._console.is_terminal:
            self._console.print(text)  # Above the progress bar, not through it.
        else:
            self._out.write(text + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)

    def redirect_library_output(self, log: str | None) -> None:
        """TensorFlow writes from C++, so the descriptors themselves are redirected."""
        self._log = log
        descriptor = os.open(log or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        for stream, number in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            os.dup2(descriptor, number)
        os.close(descriptor)
        full_disk.ignore_write_errors("stdout", "stderr")  # The log's disk may fill up.

    @contextmanager
    def bar(self, description: str, total: int) -> Iterator[progress.Advance]:
        if self.is_quiet or not self._console.is_terminal:
            yield self._line_now_and_then(description, total)
            return
        columns = [
            TextColumn(self.indent + printable.line(description), markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
        ]
        with Progress(
            *columns,
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            speed_estimate_period=300,
        ) as shown:
            task = shown.add_task(description, total=total)
            first = True

            def advance(done: int) -> None:
                nonlocal first
                # The first report holds the start-up, and all that a resumed training had done.
                (shown.reset if first else shown.update)(task, completed=done)
                first = False

            yield advance

    def _line_now_and_then(self, description: str, total: int) -> progress.Advance:
        first: tuple[float, int] | None = None
        message = time.monotonic()

        def advance(done: int) -> None:
            nonlocal first, message
            now = time.monotonic()
            first = first or (now, done)
            if now - message > _SECONDS_BETWEEN_LINES and done > first[1]:
                left = (total - done) * (now - first[0]) / (done - first[1])
                self.say(f"{description}: {done:,} of {total:,}, about {duration(left)} left")
                message = now

        return advance

    def explain(self, error: BaseException) -> int:
        """Prints an error, and returns the exit status."""
        self.indent, self.is_quiet = "", False
        if isinstance(error, KeyboardInterrupt):
            self.say("Interrupted.", "red")
            return 130
        if isinstance(error, BrokenPipeError):
            return 1
        if self._log or not isinstance(error, CroplineError | OSError | ModuleNotFoundError):
            with suppress(OSError):
                traceback.print_exception(error)
        if self._log and full_disk.caused(error):
            workspace = os.path.dirname(os.path.dirname(self._log))
            self.say(
                f"The disk of {workspace} is full. Make room, as `cropline prune` does, and run "
                "the same command again.",
                "red",
            )
            return 1
        if isinstance(error, CroplineError):
            self.say(error.lines, "red")
            return error.exit_status
        if isinstance(error, ModuleNotFoundError) and not util.find_spec("tensorflow"):
            self.say(
                f"This needs {error.name}, which isn't installed. The small install only serves "
                "and predicts from a disk, and requirements.txt has the full one.",
                "red",
            )
        elif isinstance(error, OSError) and error.strerror:
            self.say(f"{error.filename or 'A file'}: {error.strerror}.", "red")
        else:
            failure = f"cropline failed: {type(error).__name__}: {str(error).strip()[-600:]}"
            self.say([failure, *[f"The traceback is in {self._log}"] * bool(self._log)], "red")
        return 1


screen = Terminal()  # `main.py` opens it around each command.
