"""What the GPU tests run. They share one process, in which TensorFlow has two devices."""

import logging
import os
import signal
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from components.core.artifacts import embeddings
from components.core.models import gpu_setup
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.embedder.embedding import EmbeddingPass
from components.trainer.jobs import open_job
from components.trainer.loop.feed import ONE_WORKER
from components.trainer.loop.interruption import TrainingInterruptedError
from tests.gpu import simulated

_HALF_MEGABYTES = 1500


def start(is_real):
    """Returns the two devices' names, or nothing where TensorFlow has no GPU."""
    logging.getLogger("cropline").setLevel(logging.ERROR)
    if not is_real:
        simulated.install(2)
    if not (gpus := tf.config.list_physical_devices("GPU")):
        return []
    tf.config.set_visible_devices(gpus[:2], "GPU")
    if len(gpus) == 1:
        half = tf.config.LogicalDeviceConfiguration(_HALF_MEGABYTES)
        tf.config.set_logical_device_configuration(gpus[0], [half, half])
    return gpu_setup.logical_devices(None)


class Trained(NamedTuple):
    weights: np.ndarray
    history: list
    device: str  # As the user is told it.
    variables_on: list
    batches_on: list


def _places(value):
    parts = getattr(value, "values", [value])
    return [place(getattr(part, "backing_device", part.device)) for part in parts]


def place(device):
    return device.rpartition("device:")[2]


def train(examples, folder, settings, stop_at=None):
    """Returns None if it was stopped, by a signal after `stop_at` steps."""
    recipe = load_recipe(examples, settings)
    job = open_job(examples, recipe.training, recipe.running(), str(folder))
    os.environ["STOP_AT"] = str(stop_at)
    try:
        history = job.train().state.history
    except TrainingInterruptedError:
        return None
    model = job.built.model
    return Trained(
        np.concatenate([weight.ravel() for weight in model.get_weights()]),
        history,
        job.devices.name,
        _places(model.trainable_weights[0].value),
        _places(next(iter(job.devices.spread(job.feed().train(0, ONE_WORKER))))[2]),
    )


class Stop(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if str(int(self.model.optimizer.iterations)) == os.environ["STOP_AT"]:
            os.kill(os.getpid(), signal.SIGTERM)


def embed(examples, folder, settings):
    """Returns all examples' embeddings, and the devices that held the backbone."""
    recipe, places = load_recipe(examples, settings), []

    def note(create, **arguments):
        places.append(place((variable := create(**arguments)).device))
        return variable

    source = os.path.join(os.path.dirname(examples), "source")
    work = EmbeddingPass(source, examples, recipe.embedding, str(folder), ".")
    with tf.variable_creator_scope(note):
        work.compute(_InThisThread(), recipe.resources)
    work.save(artifact := f"{folder}/embeddings-artifact")
    return embeddings.read_vectors(artifact, embeddings.read_index(artifact)), sorted(set(places))


class _InThisThread(Workers):
    def results(self, title, work, tasks, sizes):
        return map(work, tasks)
