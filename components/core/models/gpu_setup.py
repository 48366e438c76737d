"""Chooses TensorFlow's GPUs and threads, which it fixes at its first operation."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from components.core.errors import CroplineError, count
from components.core.progress import log
from components.core.recipe.training import Resources


@functools.cache
def configure(resources: Resources) -> list[Any]:
    """Returns the physical GPUs to use. Call it before TensorFlow runs anything."""
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) < (resources.gpus or 0):
        raise CroplineError(
            f"resources.gpus asks for {count(resources.gpus or 0, 'GPU')}, but TensorFlow finds "
            f"{len(gpus) or 'none'}. Check the driver with nvidia-smi, and that "
            "tensorflow[and-cuda] is installed."
        )
    gpus = gpus[: resources.gpus]
    try:
        if resources.inter_op_threads:
            tf.config.threading.set_inter_op_parallelism_threads(resources.inter_op_threads)
        if resources.intra_op_threads:
            tf.config.threading.set_intra_op_parallelism_threads(resources.intra_op_threads)
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        log.warning("TensorFlow already runs in this process, so it keeps its threads and GPUs.")
    return list(gpus)


@contextmanager
def exact_float32() -> Iterator[None]:
    """Turns off TensorFloat-32, with which a GPU rounds each product and differs from a CPU."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
