"""The released name of `components.core.features.values`."""

from components.core.features.values import *  # noqa: F403
