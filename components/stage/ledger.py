"""Values as ML Metadata can store them: JSON without a backslash.

Its PostgreSQL client breaks the quoting of any text that has one. So whatever may hold a user's
text passes through here.
"""

import json
from typing import Any

from pydantic import BaseModel


def _plain(value: BaseModel) -> object:
    return value.model_dump(mode="json")


def dumps(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=_plain)
    return text.replace("%", "%25").replace("\\", "%5C")


def loads(text: str | None) -> Any:
    """None for a property that isn't set."""
    return json.loads(text.replace("%5C", "\\").replace("%25", "%")) if text else None
