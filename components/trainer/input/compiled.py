"""Per-pixel work is compiled by XLA, which fuses it into one pass over the image."""

from collections.abc import Callable
from typing import TypeVar, cast

import tensorflow as tf

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    return cast(Function, tf.function(function, jit_compile=True, autograph=False))
