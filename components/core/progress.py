"""Messages and progress bars, which the stages use without knowing where they are shown."""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from components.core import printable


def _as_one_line(record: logging.LogRecord) -> bool:
    """Escapes a message for every handler, as a program that imports cropline has its own."""
    record.msg, record.args = printable.line(record.getMessage()), ()
    return True


log = logging.getLogger("cropline")
log.addFilter(_as_one_line)

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def _no_display(_description: str, _total: int) -> Iterator[Advance]:
    yield lambda _done: None


_display: Display = _no_display


def track(description: str, total: int) -> AbstractContextManager[Advance]:
    """Starts a progress bar. Call the function that it gives with the amount done so far."""
    return _display(description, total)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    global _display
    before, _display = _display, display
    try:
        yield
    finally:
        _display = before


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Returns a table as one line for each row. `right` has the columns of numbers."""
    table = Table.grid(padding=(0, 2))
    for place in range(len(rows[0]) if rows else 0):
        table.add_column(justify="right" if place in right else "left")
    for row in rows:
        table.add_row(*(Text(printable.line(cell)) for cell in row))
    lines = Console(width=1 << 20).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
