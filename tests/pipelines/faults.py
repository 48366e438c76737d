"""User code for the tests of killed and distributed trainings."""

import os
import signal

import keras
import tensorflow as tf

from components.trainer.loop import tracking


def plain(shape):
    """No batch normalisation and no dropout, which differ by device."""
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(6, 3, 2, activation="tanh")])


def _die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


class Fault(keras.callbacks.Callback):
    """Kills the process at the point that FAULT names."""

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (1, 3) and os.environ.get("FAULT") == "mid-epoch":
            _die()
        if (self.epoch, batch) == (2, 3) and os.environ.get("FAULT") == "sigterm":
            os.kill(os.getpid(), signal.SIGTERM)

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 2 and os.environ.get("FAULT") == "between checkpoint and log":
            tracking.write_csv = _die

    def on_train_end(self, logs=None):
        if os.environ.get("FAULT") == "during export":
            save = tf.saved_model.save
            tf.saved_model.save = lambda *arguments: _die(save(*arguments))
