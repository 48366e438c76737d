"""What the server takes from a client, and how it refuses the rest."""

from dataclasses import dataclass

from components.core.errors import InputError

MOST_INPUTS = {"images": 256, "records": 10_000}  # In one request. Each box counts as an image.
UPLOAD_SECONDS = 60


@dataclass(frozen=True)
class Limits:
    megabytes: int = 32  # Of one request.
    megapixels: int = 64  # Of one image.
    queue: int = 64  # Requests that are being answered, or waiting.


class TooLargeError(InputError):
    """A request is past one of the limits."""


def check_count(number: int, kind: str) -> None:
    if not number:
        raise InputError(f"The request has no {kind}.")
    if number > (most := MOST_INPUTS[kind]):
        raise TooLargeError(f"The request has {number:,} {kind}, and {most:,} are the most in one.")
