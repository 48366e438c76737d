"""The released name of `components.core.errors`."""

from components.core.errors import *  # noqa: F403
