"""Every use of the private interfaces of Keras, keras-hub and TensorFlow."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keras.src.random import seed_generator
from tensorflow.python.framework import config, convert_to_constants


def last_output_shape(layer: Any) -> tuple[int | None, ...]:
    """Returns the shape from its newest call. A nested model's `output` may have no fixed size."""
    return tuple(layer._inbound_nodes[-1].output_tensors[0].shape)


def all_layers(layer: Any) -> list[Any]:
    """Returns a layer and the layers inside it, at any depth."""
    return list(layer._flatten_layers())


@contextmanager
def own_seeds(seed: int) -> Iterator[None]:
    """Has new layers take their seeds from a generator that no other thread uses.

    Beam and Dask draw from Python's own at any moment, which would change the random weights.
    """
    own, before = random.Random(seed), seed_generator.python_random
    seed_generator.python_random = own
    try:
        yield
    finally:
        seed_generator.python_random = before
        random.setstate(own.getstate())


def backbone_class(preset: str) -> Any:
    from keras_hub.src.utils.preset_utils import get_preset_loader

    return get_preset_loader(preset).check_backbone_class()


def frozen(concrete_function: Any) -> Any:
    """Returns the same function with constants in place of its variables."""
    return convert_to_constants.convert_variables_to_constants_v2(concrete_function)


def is_op_determinism_enabled() -> bool:
    return bool(config.is_op_determinism_enabled())


def disable_op_determinism() -> None:
    config.disable_op_determinism()


def skip_all_reduce(optimizer: Any) -> None:
    """Has an optimizer take its gradients as they are. Keras would sum them over the replicas."""
    optimizer._all_reduce_sum_gradients = list
