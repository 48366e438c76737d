"""Decorators that say how TensorFlow turns the input's functions into graphs."""

from collections.abc import Callable
from typing import TypeVar, cast

import tensorflow as tf

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Has XLA compile per-pixel work, which fuses it into one pass over the image."""
    return cast(Function, tf.function(function, jit_compile=True, autograph=False))


def without_autograph(function: Function) -> Function:
    """Saves the seconds that AutoGraph spends on code with no `if` or `for` on a tensor."""
    return cast(Function, tf.autograph.experimental.do_not_convert(function))
