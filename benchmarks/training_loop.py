"""Times the Trainer's loop beside bare `model.fit`: the same model, with the data in memory.

Each side runs one untimed epoch, which traces its step. Ours is charged for everything in the
epochs after it: its metrics, its CSV log, its TensorBoard events and a checkpoint for each.
A side's rate is that of its median epoch, since `model.fit` often runs its second at half speed.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from typing import Any

import keras
import tensorflow as tf

from components.core.artifacts.statistics import ChannelStatistics
from components.core.artifacts.transformed import Transformed
from components.core.models import classifier
from components.core.recipe.schema import Training
from components.core.recipe.training import Named
from components.trainer.fit import Train, fit

BATCH = 32
CLASSES = 10
# The backbone, the image's side, and steps in an epoch.
MODELS = (("hf://timm/resnet18.a1_in1k", 128, 15), ("small_cnn", 32, 250))


class Clock(keras.callbacks.Callback):
    """Notes when each epoch begins, and when the last has ended."""

    def __init__(self, times: Any) -> None:
        super().__init__()
        self._times = times

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._times.append(time.perf_counter())

    def on_train_end(self, logs: object = None) -> None:
        self._times.append(time.perf_counter())


def _model(backbone: str, side: int) -> keras.Model:
    pixels = ChannelStatistics(min=[0] * 3, max=[255] * 3, mean=[128] * 3, std=[64] * 3)
    counts = {str(number): BATCH for number in range(CLASSES)}
    data = Transformed.model_construct(
        classes=list(counts), class_counts={"train": counts}, statistics=pixels
    )
    settings = {"image": {"size": side}, "model": {"backbone": backbone, "freeze": False}}
    return classifier.build(Training.model_validate(settings), data).model


def _bare(backbone: str, side: int, data: tf.data.Dataset, epochs: int) -> list[float]:
    times: list[float] = []
    model = _model(backbone, side)
    model.compile(
        "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    model.fit(data, epochs=epochs, verbose=0, shuffle=False, callbacks=[Clock(times)])
    return times


def _ours(backbone: str, side: int, data: tf.data.Dataset, epochs: int) -> list[float]:
    times: list[float] = []
    clock = Named.model_construct(name=f"{__file__}:Clock", args={"times": times})
    train = Train(epochs=epochs, batch_size=BATCH).model_copy(update={"callbacks": (clock,)})
    with tempfile.TemporaryDirectory() as folder:
        fit(lambda: _model(backbone, side), data, checkpoints=folder, train=train)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3, help="timed epochs in each turn")
    arguments = parser.parse_args()
    print(f"{'images a second':38}{'model.fit':>10}{'cropline':>10}{'ratio':>7}")
    for backbone, side, steps in MODELS:
        images = tf.cast(
            tf.random.uniform([steps, BATCH, side, side, 3], 0, 256, tf.int32), tf.uint8
        )
        labels = tf.random.uniform([steps, BATCH], 0, CLASSES, tf.int32)
        data = tf.data.Dataset.from_tensor_slices((images, labels))
        turns = []
        for turn in range(arguments.repeat):
            rates = {}
            # Each goes first in turn, since a shared machine's speed drifts.
            for train in (_bare, _ours) if turn % 2 else (_ours, _bare):
                times = train(backbone, side, data, arguments.epochs + 1)
                seconds = [end - start for start, end in itertools.pairwise(times[1:])]
                rates[train] = steps * BATCH / statistics.median(seconds)
            turns.append((rates[_bare], rates[_ours], rates[_ours] / rates[_bare]))
        theirs, ours, ratio = map(statistics.median, zip(*turns, strict=True))
        each = ", ".join(f"{turn[2]:.2f}" for turn in turns)
        title = f"{backbone}, {side} px"
        print(f"{title:38}{theirs:10,.1f}{ours:10,.1f}{ratio:7.3f}  (turns: {each})", flush=True)


if __name__ == "__main__":
    main()
