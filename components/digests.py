"""Short names for contents and settings."""

import hashlib
import json


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def of_values(*values: object) -> str:
    """The digest of anything that JSON can hold. The order of a mapping's keys doesn't count."""
    return of_bytes(json.dumps(values, sort_keys=True).encode())
