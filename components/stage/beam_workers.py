"""The released name of `components.core.stage.beam_workers`."""

from components.core.stage.beam_workers import *  # noqa: F403
