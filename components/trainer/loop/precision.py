"""Chooses the precision for `train.precision: auto`."""

from pathlib import Path

import tensorflow as tf

from components.core.recipe.training import Precision, Train

_CPU_FEATURES = Path("/proc/cpuinfo")
_BFLOAT16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}


def resolved(train: Train, has_gpus: bool) -> Train:
    """Returns the settings with the precision that `auto` means on these devices."""
    is_auto = train.precision == "auto"
    return train.model_copy(update={"precision": fastest(has_gpus)}) if is_auto else train


def fastest(has_gpus: bool) -> Precision:
    """Returns a mixed precision if the devices compute in it natively, and else float32."""
    if not has_gpus:
        return of_cpu(_CPU_FEATURES.read_text() if _CPU_FEATURES.exists() else "")
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return of_gpu(min(gpu.get("compute_capability", (0, 0)) for gpu in details))


def of_cpu(features: str) -> Precision:
    return "mixed_bfloat16" if _BFLOAT16_INSTRUCTIONS & set(features.split()) else "float32"


def of_gpu(capability: tuple[int, int]) -> Precision:
    """Tensor cores have float16 from Volta on, and bfloat16 from Ampere on."""
    if capability >= (8, 0):
        return "mixed_bfloat16"
    return "mixed_float16" if capability >= (7, 0) else "float32"
