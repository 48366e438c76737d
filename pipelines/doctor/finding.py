"""What a check says about its part."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A check returns one, or raises a `CroplineError` that says how to mend the part."""

    state: Literal["ok", "warning", "failed", "skipped"]
    message: str
