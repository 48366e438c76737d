"""Chooses TensorFlow's GPUs and threads, which it fixes at its first operation.

Where there is nothing to choose it doesn't import TensorFlow, which many runs never need.

The Embedder, the Evaluator and `evaluate` turn TensorFloat-32 off, so that their figures agree with
a CPU's. That doesn't reach the processes of `beam.mode: multi_processing`.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from components.core.errors import CroplineError, count
from components.core.models import cuda, gpu_diagnosis
from components.core.progress import log
from components.core.recipe.training import Resources

_machine = functools.cache(gpu_diagnosis.survey)


def is_plain_cpu(resources: Resources | None = None) -> bool:
    """Says whether TensorFlow isn't loaded, and would find no GPU and no setting to apply."""
    wanted = resources or Resources()
    if "tensorflow" in sys.modules or sys.platform != "linux":
        return False
    if wanted.gpus or wanted.inter_op_threads or wanted.intra_op_threads:
        return False
    # A GPU without its driver gets a warning.
    return bool(cuda.unloadable(cuda.DRIVER[:1])) and not _machine().gpus


def configure(resources: Resources | None) -> list[Any]:
    """Hides all but `resources.gpus` GPUs from TensorFlow, and returns the physical ones to use.

    Each entry point calls it before TensorFlow runs anything. A later call can't bring a GPU back.
    """
    if is_plain_cpu(resources):
        return []
    import tensorflow as tf

    resources, visible = resources or Resources(), tf.config.get_visible_devices("GPU")
    gpus = list(visible[: resources.gpus])
    try:
        tf.config.set_visible_devices(gpus, "GPU")
    except RuntimeError:
        held = count(len(visible), "GPU")
        _warn_once(f"TensorFlow already runs in this process, so it holds {held} until that ends.")
    try:
        if resources.inter_op_threads:
            tf.config.threading.set_inter_op_parallelism_threads(resources.inter_op_threads)
        if resources.intra_op_threads:
            tf.config.threading.set_intra_op_parallelism_threads(resources.intra_op_threads)
    except RuntimeError:
        _warn_once("TensorFlow already runs in this process, so it keeps its threads.")
    for warning in warnings(gpus, resources.gpus):
        _warn_once(warning)
    return gpus


def require(resources: Resources) -> list[Any]:
    """Does the same, and fails if there are fewer GPUs than `resources.gpus`."""
    if is_plain_cpu(resources):
        return []
    import tensorflow as tf

    visible = len(tf.config.get_visible_devices("GPU"))
    if resources.gpus and visible < resources.gpus:
        cause = _why_fewer(visible) or f"Check `nvidia-smi` and {cuda.VISIBLE_DEVICES}."
        raise CroplineError(
            f"resources.gpus asks for {count(resources.gpus, 'GPU')}, but TensorFlow finds "
            f"{visible or 'none'}. {cause} To train with fewer, lower resources.gpus."
        )
    return configure(resources)


def _why_fewer(visible: int) -> str | None:
    """Says why TensorFlow has only so many GPUs, unless those are all that CUDA shows it."""
    import tensorflow as tf

    known = len(tf.config.list_physical_devices("GPU"))
    if visible < known:
        return (
            f"An earlier call in this process left TensorFlow {visible} of {count(known, 'GPU')}. "
            "Restart Python to use more."
        )
    return None if known else gpu_diagnosis.why_unused(_machine())


def warnings(gpus: list[Any], wanted: int | None) -> list[str]:
    """Returns a sentence for each GPU that is unsupported, and one if any is wanted but unused."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, gpus)
    sentences = [
        gpu_diagnosis.why_unsupported(gpu["device_name"], gpu["compute_capability"])
        for gpu in details
        if "compute_capability" in gpu
    ]
    if len(gpus) != wanted and (cause := _why_fewer(len(gpus))) and _machine().gpus:
        sentences.append(f"Running on {count(len(gpus), 'GPU') if gpus else 'the CPU'}. {cause}")
    return list(dict.fromkeys(filter(None, sentences)))


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def name_of(gpu: Any) -> str:
    import tensorflow as tf

    return str(tf.config.experimental.get_device_details(gpu).get("device_name", "GPU"))


def logical_gpus(most: int | None) -> list[str]:
    """Starts TensorFlow, and returns its first GPUs. A physical one may give several, or none."""
    if is_plain_cpu():
        return []
    import tensorflow as tf

    return [device.name for device in tf.config.list_logical_devices("GPU")[:most]]


def logical_devices(gpus: int | None) -> list[str]:
    """Returns the devices to compute on: the first GPUs, or else the CPU."""
    import tensorflow as tf

    return logical_gpus(gpus) or [device.name for device in tf.config.list_logical_devices("CPU")]


@contextmanager
def exact_float32() -> Iterator[None]:
    """Turns off TensorFloat-32, with which a GPU rounds each product and differs from a CPU."""
    import tensorflow as tf

    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


@contextmanager
def exact_inference(resources: Resources) -> Iterator[None]:
    """Keeps to `resources.gpus`, also in Beam's processes, and to exact float32."""
    configure(resources)
    exactly = nullcontext() if is_plain_cpu(resources) else exact_float32()
    with cuda.limited_to(resources.gpus), exactly:
        yield


@contextmanager
def op_determinism(wanted: bool) -> Iterator[None]:
    """Has each operation give the same bits every time, which on a GPU some otherwise don't."""
    import tensorflow as tf

    from components.core.models import internals

    if not wanted or internals.is_op_determinism_enabled():
        yield
        return
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        internals.disable_op_determinism()
