"""Values as ML Metadata can store them: JSON without a backslash.

Its PostgreSQL client breaks the quoting of any text that has one. So whatever may hold a user's
text passes through here.
"""

import json
from typing import Any


def dumps(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return text.replace("%", "%25").replace("\\", "%5C")


def loads(text: str | None) -> Any:
    """Parses what `dumps` wrote. A property that isn't set gives None."""
    return json.loads(text.replace("%5C", "\\").replace("%25", "%")) if text else None
