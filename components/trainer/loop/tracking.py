"""Where the chief logs each epoch: a CSV file, TensorBoard, and Weights & Biases."""

import re
import tempfile
import uuid
from contextlib import AbstractContextManager
from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from components.core.errors import CroplineError, InputError
from components.core.progress import log
from components.core.recipe.training import Tracking, Wandb
from components.core.storage import files

CSV = "log.csv"
_TENSORBOARD = "tensorboard"
_WANDB_RUN = "wandb-run.txt"
_PROFILED_STEPS = range(2, 7)


def write_csv(folder: str, history: list[dict[str, float]]) -> None:
    """Writes the whole log from the history, so that no kill can drop or double an epoch."""
    text = pd.DataFrame(history).astype({"epoch": int}).to_csv(index=False)
    files.write(files.join(folder, CSV), text.encode())


def remove_logs(folder: str) -> None:
    """Removes the files that a `Tracker` and `write_csv` left, and no others."""
    events = files.names(files.join(folder, _TENSORBOARD))
    ours = [f"{_TENSORBOARD}/{name}" for name in events if name.startswith("events.out.tfevents.")]
    for name in (CSV, _WANDB_RUN, *ours):
        files.remove(files.join(folder, name))


class Tracker(AbstractContextManager["Tracker"]):
    def __init__(self, settings: Tracking, folder: str, description: dict[str, Any]) -> None:
        self._settings = settings
        self._kept = files.join(folder, _TENSORBOARD)
        # TensorFlow appends to its event file, which an object store can't do.
        self._events = tempfile.mkdtemp() if files.is_url(folder) else self._kept
        self._writer = tf.summary.create_file_writer(self._events) if settings.tensorboard else None
        self._wandb = settings.wandb and _start_wandb(settings.wandb, folder, description)
        self._executions = 0
        self._profiling = False

    def before_steps(self) -> None:
        wanted = self._settings.profile and self._executions in _PROFILED_STEPS
        if wanted and not self._profiling:
            tf.profiler.experimental.start(self._events)
        elif self._profiling and not wanted:
            tf.profiler.experimental.stop()
        self._executions, self._profiling = self._executions + 1, wanted

    def epoch(self, history: list[dict[str, float]], model: keras.Model) -> None:
        logs = history[-1]
        if self._writer:
            with self._writer.as_default(step=len(history)):
                for name, value in logs.items():
                    tf.summary.scalar(name, value)
                for weight in model.trainable_weights if self._settings.histograms else ():
                    tf.summary.histogram(weight.path, weight.numpy())
            self._writer.flush()
        if self._events != self._kept:
            files.copy_folder(self._events, self._kept)
        if self._wandb:
            self._wandb.log(logs, step=len(history), commit=True)

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._profiling:
            tf.profiler.experimental.stop()
        if self._writer:
            self._writer.close()
        if self._wandb:
            self._wandb.finish(exit_code=int(error_type is not None))


def _without_secrets(value: Any, is_argument: bool = False) -> Any:
    """Hides the text that may be a secret: the arguments of the user's code, and in addresses."""
    if isinstance(value, dict):
        return {k: _without_secrets(v, is_argument or k == "args") for k, v in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, is_argument) for item in value]
    if isinstance(value, str) and (is_argument or re.search("://.*[@?]", value)):
        return "(not sent)"
    return value


def _start_wandb(settings: Wandb, folder: str, description: dict[str, Any]) -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("tracking.wandb needs the wandb extra: pip install wandb.") from None

    def start(run_id: str) -> Any:
        return wandb.init(
            **settings.model_dump(),
            id=run_id,
            resume="allow",
            config=_without_secrets(description),
            dir=tempfile.gettempdir() if files.is_url(folder) else folder,
            settings=wandb.Settings(console="off", silent=True),
        )

    # Kept beside the checkpoints, so that a resumed training continues its run.
    kept = files.join(folder, _WANDB_RUN)
    if files.info(kept):
        try:
            return start(earlier := files.read(kept).decode())
        except wandb.Error as error:
            # The service never takes a deleted run's id again, and may only let the call time out.
            message = "Weights & Biases can't continue the run %s (%s). Starting a new one."
            log.warning(message, earlier, str(error).partition("\n")[0])
    try:
        run = start(uuid.uuid4().hex[:12])
    except wandb.Error as error:
        raise CroplineError(
            f"Weights & Biases can't start a run: {error}",
            "Run `wandb login`, or set WANDB_MODE=offline.",
        ) from error
    files.write(kept, run.id.encode())
    return run
