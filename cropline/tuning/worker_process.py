"""The process that answers a `Worker`'s calls, until the one that started it has gone."""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from components.core import progress
from components.core.errors import CroplineError
from cropline.startup import collect_garbage_rarely

_LONGEST_REASON = 300


def serve(descriptor: int) -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    collect_garbage_rarely()
    import keras

    from cropline.tuning.running import TrialRunner

    progress.log.setLevel(logging.INFO)
    progress.log.addHandler(logging.StreamHandler())
    connection, sending = Connection(descriptor), threading.Lock()

    def send(kind: str, value: Any) -> None:
        with sending, contextlib.suppress(ConnectionError):
            connection.send((kind, value))

    @contextlib.contextmanager
    def bar(description: str, total: int) -> Iterator[progress.Advance]:
        send("bar", (description, total))
        yield lambda done: send("done", done)

    runner = TrialRunner(*connection.recv())
    with progress.shown_on(bar), contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                send("result", getattr(runner, method)(*arguments))
            except Exception as error:
                traceback.print_exc()
                send("error", _as_message(error))
            keras.backend.clear_session(free_memory=False)
            gc.collect(1)
    os._exit(0)  # TensorFlow takes seconds to end in the usual way.


def _as_message(error: Exception) -> CroplineError:
    """Returns an error that the parent can read without TensorFlow."""
    if isinstance(error, CroplineError):
        known = CroplineError(*error.lines)
        known.exit_status = error.exit_status
        return known
    return CroplineError(f"{type(error).__name__}: {str(error).strip()[-_LONGEST_REASON:]}")


def _end_with_the_parent() -> None:
    os.read(0, 1)  # The parent writes nothing, so this returns when it has ended.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
