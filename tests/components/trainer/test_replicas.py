"""Two logical devices need a process of their own, which observes all that the tests ask."""

from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from components.trainer.fit import Train, fit
from components.trainer.loop.steps import Steps
from tests.command import FORKS

pytestmark = pytest.mark.slow

# The second half of each batch, which is the second replica's, has much larger values.
SCALE = np.tile(np.repeat([1, 500], 4), 4)[:, np.newaxis]
X = (np.random.default_rng(0).normal(size=(32, 4)) * SCALE).astype("float32")
Y = np.arange(32) % 3


def network(*layers):
    x = inputs = keras.Input([4])
    for layer in layers:
        x = layer(x)
    return keras.Model(inputs, keras.layers.Dense(3, dtype="float32")(x))


def observe(folder):
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)

    def trained(name, layers, **train):
        settings = Train(epochs=1, **train)
        return fit(
            lambda: network(*layers()), data, data, checkpoints=f"{folder}/{name}", train=settings
        )

    def with_statistics():
        return [keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.5)]

    def dense():
        return [keras.layers.Dense(4)]

    def all_reduces(name, **train):
        """Counts those of one update, in the graph that TensorFlow traces for it."""
        calls, real = [], Steps._run

        def counted(*arguments):
            ops = tf.distribute.CrossDeviceOps
            with (
                mock.patch.object(ops, "reduce", autospec=True, side_effect=ops.reduce) as one,
                mock.patch.object(
                    ops, "batch_reduce", autospec=True, side_effect=ops.batch_reduce
                ) as several,
            ):
                progress = real(*arguments)
            calls.append(one.call_count + several.call_count)
            return progress

        with mock.patch.object(Steps, "_run", counted):
            return trained(name, dense, **train).model, calls

    normalized = trained("normalized", with_statistics)
    seeds = normalized.model.layers[2].variables[0].value.values
    settings = {
        "plain": {},
        "xla": {"xla": True},
        "float16": {"precision": "mixed_float16"},
        "clipped": {"clip_norm": 0.1, "accumulate": 2, "ema": 0.9, "weight_decay": 0.1},
    }
    runs = {name: all_reduces(name, **train) for name, train in settings.items()}
    overflowing = runs["float16"][0]
    plain, xla = (runs[name][0].get_weights()[0] for name in ("plain", "xla"))
    clipping = {"name": "sgd", "args": {"global_clipnorm": 0.01}}
    clipped = trained("by keras", dense, optimizer=clipping, learning_rate=1, steps_per_epoch=1)
    keras.utils.set_random_seed(42)
    pairs = zip(clipped.model.get_weights(), network(*dense()).get_weights(), strict=True)
    return {
        "all_reduces": {name: calls for name, (_, calls) in runs.items()},
        "clipped_step": float(tf.linalg.global_norm([new - old for new, old in pairs])),
        "val_loss": normalized.history[0]["val_loss"],
        "exported_loss": float(
            keras.losses.SparseCategoricalCrossentropy(True)(Y, normalized.model(X))
        ),
        "seeds": [seed.numpy().tolist() for seed in seeds],
        "loss_scale": float(overflowing.optimizer.dynamic_scale.numpy()),
        "xla_difference": float(np.abs(plain - xla).max()),
    }


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    with ProcessPoolExecutor(1, FORKS) as pool:
        return pool.submit(observe, tmp_path_factory.mktemp("replicas")).result()


def test_validation_judges_the_batch_statistics_that_are_exported(observed):
    assert observed["val_loss"] == pytest.approx(observed["exported_loss"], rel=1e-4)


def test_each_replica_has_its_own_dropout(observed):
    assert observed["seeds"][0] != observed["seeds"][1]


def test_an_overflow_on_the_second_replica_lowers_the_loss_scale(observed):
    assert observed["loss_scale"] < 2**15


def test_xla_on_two_devices_gives_the_same_weights(observed):
    assert observed["xla_difference"] < 1e-5


def test_an_update_has_a_single_all_reduce(observed):
    assert observed["all_reduces"] == {"plain": [1], "xla": [1], "float16": [1], "clipped": [1]}


def test_an_optimizers_own_clipping_applies_to_the_whole_batchs_gradient(observed):
    assert observed["clipped_step"] == pytest.approx(0.01, rel=1e-3)
