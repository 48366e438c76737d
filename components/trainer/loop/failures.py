"""Turns the ways in which a training fails into messages that say what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from components.core.errors import CroplineError, InputError
from components.core.recipe.training import Train
from components.core.storage.records import DamagedRecordError

_KEPT = "The last good checkpoint is kept, though other settings start a training of their own."
_WORKER_LOST = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError


def diverged(train: Train, epoch: int) -> InputError:
    return InputError(
        f"The loss became NaN or infinite in epoch {epoch}. Lower train.learning_rate (now "
        f"{train.learning_rate:g}), or set train.warmup_epochs or train.clip_norm. {_KEPT}"
    )


def _unsupported(message: str, train: Train) -> str | None:
    """Explains TensorFlow's refusal of an operation, where a key of the recipe is the cause."""
    # Between its own sentences, TensorFlow lists the source lines that made the operation.
    lines = [line.strip() for line in message.splitlines() if not line.startswith("  ")]
    if cause := next((line for line in lines if "determinis" in line.lower()), None):
        return (
            f"This model has an operation with no deterministic form: {cause[:300]}\nTurn off "
            f"{'train.xla or ' * train.xla}resources.deterministic."
        )
    if train.xla and (cause := next((line for line in lines if "XLA" in line), None)):
        return f"XLA can't compile this model: {cause[:300]}\nTurn off train.xla."
    return None


@contextmanager
def explained(train: Train) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise CroplineError(
            f"Training ran out of memory. Lower train.batch_size (now {train.batch_size}) and "
            "raise train.accumulate to match, lower image.size, or set train.precision to "
            f"mixed_float16. {_KEPT}"
        ) from error
    except (tf.errors.UnimplementedError, tf.errors.InvalidArgumentError) as error:
        if advice := _unsupported(error.message, train):
            raise InputError(*advice.split("\n")) from error
        raise
    except tf.errors.DataLossError as error:
        raise DamagedRecordError("A shard of examples") from error
    except _WORKER_LOST as error:
        raise CroplineError(
            "Another worker has stopped or can't be reached. Start all workers again, and they go "
            "on from the last checkpoint."
        ) from error
