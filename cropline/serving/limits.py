"""What the server takes from a client, and how it refuses the rest."""

from dataclasses import dataclass

from components.core.errors import InputError

MOST_INPUTS = {"images": 256, "records": 10_000}
"""Inputs in one request, where each box counts as an image. More get 413."""
UPLOAD_SECONDS = 60
"""Seconds for an upload. A slower one gets 408."""


@dataclass(frozen=True)
class Limits:
    megabytes: int = 32
    """Megabytes of one request, or `--max-megabytes`. A larger one gets 413."""
    megapixels: int = 64
    """Megapixels of one image, or `--max-megapixels`. A larger one gets 413."""
    queue: int = 64
    """Requests at once, or `--max-queue`. Another gets 503, with `Retry-After`."""


class TooLargeError(InputError):
    """A request is past one of the limits."""


def check_count(number: int, kind: str) -> None:
    if not number:
        raise InputError(f"The request has no {kind}.")
    if number > (most := MOST_INPUTS[kind]):
        raise TooLargeError(f"The request has {number:,} {kind}, and {most:,} are the most in one.")
