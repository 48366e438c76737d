"""Every use of the private interfaces of Keras, keras-hub and TensorFlow."""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
    if not hasattr(network, "_nodes_by_depth"):  # A Sequential or a subclass has no graph.
        return [[layer] for layer in inner_layers(network)]
    segments: list[list[Any]] = [[]]
    for node, is_cut in _nodes_and_cuts(network):
        segments[-1] += [node.operation] * hasattr(node.operation, "weights")
        if is_cut:
            segments.append([])
    return segments


def tensors_between_shortcuts(network: Any) -> list[Any]:
    """Returns the layers' outputs that all of a model's data passes through, in order."""
    nodes = _nodes_and_cuts(network) if hasattr(network, "_nodes_by_depth") else ()
    padding = keras.layers.InputLayer | keras.layers.ZeroPadding2D
    return [n.outputs[0] for n, is_cut in nodes if is_cut and not isinstance(n.operation, padding)]


def _nodes_and_cuts(network: Any) -> Iterator[tuple[Any, bool]]:
    by_depth = network._nodes_by_depth
    nodes = [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]
    last_use = {id(tensor): n for n, node in enumerate(nodes) for tensor in node.input_tensors}
    needed_until = 0
    for place, node in enumerate(nodes):
        yield node, needed_until <= place
        needed_until = max(needed_until, *(last_use.get(id(t), 0) for t in node.outputs))


def config_of(layer: Any) -> dict[str, Any]:
    """Returns a keras-hub layer's config, with just the keys that its constructor takes."""
    taken = inspect.signature(type(layer).__init__).parameters.keys() - {"self", "kwargs"}
    config = {key: getattr(layer, key) for key in taken if hasattr(layer, key)}
    config |= type(layer).get_config(layer)
    return {key: config[key] for key in config if key in {*taken, "name", "trainable", "dtype"}}


def mend_configs(network: Any) -> None:
    """Lets Keras save ViT's and DeiT's inner layers, whose own configs can't build them again."""
    for layer in all_layers(network):
        if type(layer).__module__.endswith(("vit_layers", "deit_layers")):
            layer.get_config = partial(config_of, layer)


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


@contextmanager
def watching(layers: Sequence[Any], see: Callable[[Any, Any], None]) -> Iterator[None]:
    """Shows `see` each of these layers with its input, whenever it is called."""

    def watched(layer: Any, inputs: Any, **arguments: Any) -> Any:
        see(layer, inputs)
        return type(layer).call(layer, inputs, **arguments)

    for layer in layers:
        vars(layer)["call"] = partial(watched, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["call"]


def backbone_class(preset: str) -> Any:
    from keras_hub.src.utils.preset_utils import get_preset_loader

    return get_preset_loader(preset).check_backbone_class()


def frozen(concrete_function: Any) -> Any:
    """Returns the same function with constants in place of its variables."""
    return convert_to_constants.convert_variables_to_constants_v2(concrete_function)


def frozen_graph(concrete_function: Any) -> Any:
    """Returns the GraphDef of `frozen`, without the seconds that making a function of it takes."""
    variables = convert_to_constants._FunctionConverterDataInEager(
        concrete_function, lower_control_flow=True, aggressive_inlining=False
    )
    return convert_to_constants._replace_variables_by_constants(variables)[0]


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
