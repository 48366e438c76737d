"""The few values that ML Metadata keeps with each artifact. They outlast its files."""

from typing import Any

# By the artifact's name, and then by the property's. A value is text, an integer or a float.
Properties = dict[str, dict[str, Any]]

SECONDS = "seconds"  # How long the artifact took to make.
KEY = "cropline_key"  # The cache key under which it was made.
