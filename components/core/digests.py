"""Short digests of contents and settings."""

import hashlib
import json
from typing import IO


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def of_file(file: IO[bytes]) -> str:
    """Returns what `of_bytes` gives for its content."""
    digest = hashlib.sha256()
    while piece := file.read(1 << 20):
        digest.update(piece)
    return digest.hexdigest()[:32]


def of_values(*values: object) -> str:
    """Returns the digest of anything that JSON can hold, whatever the order of its keys."""
    return of_bytes(json.dumps(values, sort_keys=True).encode())
