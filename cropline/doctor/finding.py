"""What a check says about its part."""

from typing import Literal


class Finding:
    """A check returns one, or raises a `CroplineError` that says how to mend the part."""

    def __init__(self, state: Literal["ok", "warning", "failed", "skipped"], *lines: str) -> None:
        self.state, self.lines = state, lines
        self.message = "\n".join(lines)


class NotCheckedError(Exception):
    """The check needs a part that is missing, or that has failed already."""
