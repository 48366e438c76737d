"""The Trainer's loop for a model and a `tf.data.Dataset` of one's own, outside the pipeline."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from components.core.models.classifier import seeded_policy
from components.core.recipe.schema import Running
from components.core.recipe.training import Train
from components.trainer.loop import precision
from components.trainer.loop.devices import find_devices
from components.trainer.loop.feed import Feed
from components.trainer.loop.fitting import Loop
from components.trainer.loop.objective import Output
from components.trainer.loop.plan import TrainingPlan

__all__ = ["Fitted", "Output", "Running", "Train", "fit"]


class Fitted(NamedTuple):
    model: keras.Model  # With the best epoch's weights.
    history: list[dict[str, float]]
    best_epoch: int


def fit(
    build_model: Callable[[], keras.Model],
    train_data: tf.data.Dataset | Callable[[], tf.data.Dataset],
    val_data: tf.data.Dataset | Callable[[], tf.data.Dataset] | None = None,
    *,
    checkpoints: str,
    train: Train | None = None,
    outputs: Mapping[str, Output] | None = None,
    running: Running | None = None,
    seed: int = 42,
) -> Fitted:
    """Trains the functional model that `build_model` makes, from the newest of `checkpoints`.

    The datasets hold global batches of (inputs, targets) or (inputs, targets, weights). With
    several workers give functions that make them, since TensorFlow must join the cluster before
    it does anything else. A model that returns a dict has an `Output` for each of its keys.

    Give each new model or data set its own `checkpoints`. To resume, it reads through the batches
    that it has trained on. `Running(fresh=True)` starts anew.
    """
    running = running or Running()
    devices = find_devices(running.resources)
    train = precision.resolved(train or Train(), devices.has_gpus)
    with devices.strategy.scope(), seeded_policy(seed, train.precision):
        model = build_model()
    train_data, val_data = (data() if callable(data) else data for data in (train_data, val_data))
    plan = TrainingPlan(
        model=model,
        outputs=outputs or {"": Output(train.loss, metrics=train.metrics)},
        train=train,
        epochs=train.epochs or 20,
        checkpoints=checkpoints,
        running=running,
        description=train.model_dump(mode="json"),
    )
    state = Loop(plan, Feed.of_datasets(train_data, val_data, train.steps_per_epoch), devices).run()
    return Fitted(model, state.history, state.best_epoch)
