"""Short digests of contents and settings."""

import hashlib
import json


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def of_values(*values: object) -> str:
    """Returns the digest of anything that JSON can hold, whatever the order of its keys."""
    return of_bytes(json.dumps(values, sort_keys=True).encode())
