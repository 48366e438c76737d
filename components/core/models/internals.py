"""Every use of the private interfaces of Keras, keras-hub and TensorFlow."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator
from tensorflow.python.framework import config, convert_to_constants


def last_output_shape(layer: Any) -> tuple[int | None, ...]:
    """Returns the shape from its newest call. A nested model's `output` may have no fixed size."""
    return tuple(layer._inbound_nodes[-1].output_tensors[0].shape)


def all_layers(layer: Any) -> list[Any]:
    """Returns a layer and the layers inside it, at any depth."""
    return list(layer._flatten_layers())


def inner_layers(layer: Any) -> list[Any]:
    """Returns the layers directly inside a layer, in the order in which it made them."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def between_shortcuts(network: Any) -> list[list[Any]]:
    """Returns a model's layers in order, cut after each one that all its data passes through."""
    by_depth = getattr(network, "_nodes_by_depth", None)
    if by_depth is None:  # A Sequential or a subclass has no graph of its own.
        return [[layer] for layer in inner_layers(network)]
    nodes = [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]
    last_use = {id(tensor): n for n, node in enumerate(nodes) for tensor in node.input_tensors}
    segments: list[list[Any]] = [[]]
    needed_until = 0
    for place, node in enumerate(nodes):
        segments[-1] += [node.operation] * hasattr(node.operation, "weights")
        if needed_until <= place:
            segments.append([])
        needed_until = max(needed_until, *(last_use.get(id(t), 0) for t in node.outputs))
    return segments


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


def fuse_adam(optimizer: Any) -> None:
    """Has Adam update a weight with TensorFlow's one kernel. Keras's formula takes twelve."""
    if type(optimizer) not in (keras.optimizers.Adam, keras.optimizers.AdamW) or optimizer.amsgrad:
        return
    by_formula = optimizer.update_step

    def update_step(gradient: Any, variable: Any, learning_rate: Any) -> None:
        if isinstance(gradient, tf.IndexedSlices) or gradient.dtype != tf.float32:
            by_formula(gradient, variable, learning_rate)
            return
        index = optimizer._get_variable_index(variable)
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=optimizer._momentums[index].value.handle,
            v=optimizer._velocities[index].value.handle,
            beta1_power=optimizer.beta_1**step,
            beta2_power=optimizer.beta_2**step,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=optimizer.beta_1,
            beta2=optimizer.beta_2,
            epsilon=optimizer.epsilon,
            grad=gradient,
        )

    optimizer.update_step = tf.autograph.experimental.do_not_convert(update_step)
