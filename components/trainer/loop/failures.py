"""The ways a training fails, each told with what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from components.errors import CroplineError, InputError
from components.recipe.training import Train


def diverged(train: Train, epoch: int) -> InputError:
    return InputError(
        f"The loss became NaN or infinite in epoch {epoch}. Lower train.learning_rate (now "
        f"{train.learning_rate:g}), or set train.warmup_epochs or train.clip_norm. The last good "
        "checkpoint is kept."
    )


@contextmanager
def explained(train: Train) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise CroplineError(
            f"Training ran out of memory. Lower train.batch_size (now {train.batch_size}) and "
            "raise train.accumulate to match, lower image.size, or set train.precision to "
            "mixed_float16. The last good checkpoint is kept."
        ) from error
    except tf.errors.DataLossError as error:
        raise CroplineError(f"A shard of examples is damaged: {error.message}") from error
    except (
        tf.errors.UnavailableError,
        tf.errors.AbortedError,
        tf.errors.DeadlineExceededError,
    ) as error:
        raise CroplineError(
            "Another worker has stopped or can't be reached. Start all workers again, and they go "
            "on from the last checkpoint."
        ) from error
