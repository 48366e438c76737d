"""The errors that the user sees as a message, without a traceback."""

import difflib
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from components.core import limits, printable


class CroplineError(Exception):
    """A failure of the environment whose cause is known.

    Each argument is one line of the message. A line break inside one is printed as `\\n`, since it
    may come from a file's name.
    """

    exit_status = 1

    def __str__(self) -> str:
        return "\n".join(_brief(self.args))

    @property
    def lines(self) -> list[str]:
        return _brief(self.args) if len(self.args) > 1 else [str(self)]


class InputError(CroplineError):
    """Bad settings or data. The message names the file or key, and says how to fix it."""

    exit_status = 2


class TooFewLabelsError(InputError):
    """The data has no labels to learn from. `review --new` can give it some."""


class UnusableFileError(InputError):
    """One source file can't be used. The message is printed after the file's path."""


class _Terminated(BaseException):
    """It is no `Exception`, which a fallback on its way would take for a fault of its own."""


def _terminate(_number: int, _frame: object) -> None:
    raise _Terminated


@contextmanager
def sigterm_as_error() -> Iterator[None]:
    """Ends the block with an error on SIGTERM, so that what has begun is cleaned up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except _Terminated:
        # Inside another such block, the error could still be caught before it ends that one.
        if before is _terminate:
            raise
        error = CroplineError("Stopped by SIGTERM.")
        error.exit_status = 128 + signal.SIGTERM
        raise error from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _brief(lines: tuple[object, ...]) -> list[str]:
    kept = [printable.shortened(str(line)) for line in lines[: limits.ERROR_LINES]]
    more = len(lines) - len(kept)
    return kept + [f"and {count(more, 'more line')}"] * (more > 0)


def nearest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known name, or lists them all."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {some(names, 25)}."


def some(names: Iterable[str], most: int = 3) -> str:
    """Lists the first few names, and says how many more there are."""
    names = list(names)
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
