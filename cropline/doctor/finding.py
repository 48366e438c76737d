"""What a check says about its part."""

from typing import Literal, NamedTuple

State = Literal["ok", "warning", "failed", "skipped"]


class Finding(NamedTuple):
    """A check returns one, or raises a `CroplineError` that says how to mend the part."""

    state: State
    message: str
    lines: tuple[str, ...] = ()  # The message's, if it has several.

    @classmethod
    def of_lines(cls, state: State, *lines: str) -> "Finding":
        return cls(state, "\n".join(lines), lines)
