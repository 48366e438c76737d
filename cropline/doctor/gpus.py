"""Checks that TensorFlow finds the machine's GPUs, and that each computes what the CPU does."""

import numpy as np
import tensorflow as tf

from components.core.errors import CroplineError, count, some
from components.core.models import cuda, gpu_diagnosis, gpu_setup
from components.core.recipe.training import Resources
from cropline.doctor.finding import Finding


def check(resources: Resources) -> Finding:
    if resources.gpus == 0:
        return Finding("skipped", "resources.gpus is 0.")
    gpus = gpu_setup.require(resources)
    warnings = gpu_setup.warnings(gpus, resources.gpus)
    if not gpus:
        if warnings:
            raise CroplineError(gpu_diagnosis.why_unused(gpu_diagnosis.survey()))
        return Finding("ok", "This machine has no NVIDIA GPU, so runs use the CPU.")
    # TensorFlow lists a GPU that is too old for it, and then makes no device of it.
    if not (devices := gpu_setup.logical_gpus(resources.gpus)):
        raise CroplineError("TensorFlow can't start on the GPUs.", *warnings)
    for device in devices:
        if fault := _fault_of(device):
            advice = (
                "Check with `nvidia-smi` that its memory is free, update the driver, and install "
                f"CUDA's libraries with `{cuda.INSTALL}`."
            )
            raise CroplineError(f"{device} {fault}", *(warnings or [advice]))
    names = some(dict.fromkeys(map(gpu_setup.name_of, gpus)))
    message = f"cuDNN, cuBLAS and XLA work on {count(len(gpus), 'GPU')} ({names})."
    return Finding("warning" if warnings else "ok", message, *warnings)


def _small_network(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    features = tf.reduce_mean(tf.nn.conv2d(images, kernel, 1, "SAME"), [1, 2])
    return tf.math.erf(tf.matmul(features, features, transpose_b=True))


def _fault_of(device: str) -> str | None:
    random = np.random.default_rng(0)
    given = [random.normal(size=shape).astype("float32") for shape in ([4, 8, 8, 3], [3, 3, 3, 8])]
    with tf.device("CPU"):
        expected = _small_network(*given).numpy()
    for how, function in {
        "in cuDNN or cuBLAS": _small_network,
        "under XLA": tf.function(_small_network, jit_compile=True),
    }.items():
        try:
            with tf.device(device), gpu_setup.exact_float32():
                actual = function(*given).numpy()
        except tf.errors.OpError as error:
            return f"fails {how}: {error.message.strip()[-300:]}"
        if not np.allclose(actual, expected, atol=1e-3):
            return f"gives other numbers than the CPU {how}."
    return None
