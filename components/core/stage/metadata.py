"""The few values that ML Metadata keeps with each artifact. They outlast its files.

Its PostgreSQL client breaks the quoting of any text that has a backslash. So whatever may hold a
user's text is stored as JSON without one.
"""

import json
from typing import Any

# By the artifact's name, and then by the property's. A value is text, an integer or a float.
Properties = dict[str, dict[str, Any]]

SECONDS = "seconds"  # How long the artifact took to make.
EMBEDDED = "embedded"  # How many more examples its stage sent through the backbone in that run.
KEY = "cropline_key"  # The cache key under which it was made.


def properties_of(stored: Any) -> dict[str, Any]:
    """Returns the properties of an artifact or an execution, as ML Metadata's client gives it."""
    values = stored.custom_properties
    return {name: getattr(value, value.WhichOneof("value")) for name, value in values.items()}


def to_json(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return text.replace("%", "%25").replace("\\", "%5C")


def from_json(text: str | None) -> Any:
    """Parses what `to_json` wrote. A property that isn't set gives None."""
    return json.loads(text.replace("%5C", "\\").replace("%25", "%")) if text else None
