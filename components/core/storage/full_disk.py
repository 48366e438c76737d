"""Recognises a full disk, and keeps one from breaking the code that reports a failure."""

import sys
from contextlib import suppress
from typing import Any, TextIO

# Python, TensorFlow and SQLite each say it their own way.
_SIGNS = "No space left on device", "Disk quota exceeded", "database or disk is full"


def caused(error: BaseException | None) -> bool:
    """Says whether a full disk caused this error, or one that it was raised from."""
    return error is not None and (
        any(sign in str(error) for sign in _SIGNS) or caused(error.__context__)
    )


class _LossyStream:
    """A stream that drops the text which it can't write."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def ignore_write_errors(*streams: str) -> None:
    """Keeps printing from raising in this process. `streams` are "stdout" and "stderr"."""
    for name in streams:
        if not isinstance(stream := getattr(sys, name), _LossyStream):
            setattr(sys, name, _LossyStream(stream))
