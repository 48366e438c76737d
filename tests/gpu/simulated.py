"""Logical CPU devices that stand in for GPUs: `GPU:n` is `CPU:n+1`.

They keep the rules of TensorFlow's own. CUDA_VISIBLE_DEVICES is read at the first listing, and the
visible devices are fixed at the first operation. They have no memory or kernels of their own.
"""

import functools
import os

import tensorflow as tf
from tensorflow.python.eager import context

NAME = "Simulated GPU"


def install(gpus, on_start=lambda visible: None, capability=(8, 0)):
    """Call it before TensorFlow starts. `on_start` is then given the number of GPUs it takes."""
    state, config = context.context(), tf.config
    [cpu] = config.list_physical_devices("CPU")
    config.set_visible_devices([], "GPU")  # The machine's real ones.
    chosen = []

    @functools.cache
    def physical():
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        shown = gpus if listed is None else min(gpus, len(listed.split(",")) * bool(listed))
        return [config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(shown)]

    def visible():
        return list(chosen[-1] if chosen else physical())

    def set_visible(devices, _kind):
        if devices != visible() and state._initialized:
            raise RuntimeError("Visible devices cannot be modified after being initialized")
        chosen.append(devices)

    def start(real=state.ensure_initialized):
        if not state._initialized:
            on_start(len(visible()))
            each = config.LogicalDeviceConfiguration()
            config.set_logical_device_configuration(cpu, [each] * (1 + len(visible())))
        real()

    def logical(kind, real=config.list_logical_devices):
        return real("CPU")[1:] if kind == "GPU" else real("CPU")[:1]

    def for_gpus(answer, real):
        return lambda kind=None: answer() if kind == "GPU" else real(kind)

    state.ensure_initialized = start
    config.list_physical_devices = for_gpus(physical, config.list_physical_devices)
    config.get_visible_devices = for_gpus(visible, config.get_visible_devices)
    config.set_visible_devices, config.list_logical_devices = set_visible, logical
    details = {"device_name": NAME, "compute_capability": capability}
    config.experimental.get_device_details = lambda _: details
    config.experimental.get_memory_info = lambda _: {"peak": 0}
