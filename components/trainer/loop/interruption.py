"""Turns SIGTERM and Ctrl-C into a request, which the loop meets between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from components.core.errors import CroplineError


class TrainingInterruptedError(CroplineError):
    def __init__(self, message: str, received: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.exit_status = 128 + received


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Gives the list of the signals that have come. A second Ctrl-C isn't deferred."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
