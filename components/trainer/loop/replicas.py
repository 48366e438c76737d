"""The variables of which each replica keeps its own copy: batch statistics, and seeds."""

from collections.abc import Callable

import keras
import tensorflow as tf

from components.trainer.loop.devices import Devices


def _number() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def _on_each(devices: Devices, work: Callable[[], None]) -> Callable[[], None]:
    if devices.replicas == 1:
        return lambda: None
    compiled: Callable[[], None] = tf.function(lambda: devices.strategy.run(work))
    return compiled


def statistics_aligner(model: keras.Model, devices: Devices) -> Callable[[], None]:
    """Gives all replicas the first one's statistics, which are the ones saved and exported."""
    statistics = [v for v in model.non_trainable_weights if v.dtype == "float32"]

    def align() -> None:
        firsts = [tf.where(_number() == 0, variable, 0.0) for variable in statistics]
        shared = tf.distribute.get_replica_context().all_reduce("SUM", firsts) if firsts else []
        for variable, value in zip(statistics, shared, strict=True):
            variable.assign(value)

    return _on_each(devices, align)


def offset_seeds(model: keras.Model, devices: Devices) -> None:
    """Gives each replica its own dropout masks. The first, which is saved, keeps its seeds."""
    weights = set(map(id, model.weights))

    def offset() -> None:
        for state in (variable for variable in model.variables if id(variable) not in weights):
            state.assign(state + tf.cast(tf.stack([_number(), 0]), state.dtype))

    _on_each(devices, offset)()
