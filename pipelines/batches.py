"""NumPy batches from a workspace, for people who train in JAX or elsewhere."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.models import gpu_setup, normalization
from components.core.recipe.loading import checked
from components.core.recipe.schema import Training
from components.core.recipe.training import Resources
from components.trainer.input.batches import Batch, ImageInput
from components.trainer.loop.feed import WorkerShard
from pipelines.history import transformed_examples
from pipelines.workspace import Workspace


def classes(workspace: str | os.PathLike[str]) -> list[str]:
    """The class names, in the order of the numbers in `labels`."""
    return Transformed.load(transformed_examples(Workspace(workspace))).classes


def numpy_batches(
    workspace: str | os.PathLike[str],
    batch_dims: Sequence[int],
    *,
    split: str = "train",
    image_size: int | tuple[int, int] = 224,
    augment: str | dict[str, Any] | None = None,
    eval_crop: str = "resize_crop_1",
    normalize: str | None = None,
    dtype: str = "float32",
    transpose: bool = False,
    host_index: int = 0,
    host_count: int = 1,
    seed: int = 42,
    start_step: int = 0,
    synthetic: bool = False,
    gpus: int | None = None,
) -> Iterator[dict[str, NDArray[Any]]]:
    """Batches of the newest run's transformed examples, through the Trainer's own input pipeline.

    Each is a dict of `images`, `labels` and `weights`, and with mixing `mix_labels` and `ratio`,
    the share of `labels`. `batch_dims` is this host's: (devices, per device), or just (size,).
    The train split is augmented and endless. Another gives each example once over all hosts, and
    fills its last batch with repeats of weight 0.

    Pixels are 0..255 unless `normalize` is `imagenet`, `mean_std` or `min_max`. `transpose` makes
    the last four axes height, width, channel, example.

    The batches are made on the CPU. `gpus` is `resources.gpus` for this process's TensorFlow: with
    0, another framework has the GPUs to itself.
    """
    gpu_setup.configure(checked(Resources, {"gpus": gpus}))
    folder = transformed_examples(Workspace(workspace))
    data = Transformed.load(folder)
    if dtype not in ("float32", "bfloat16", "uint8") or (dtype == "uint8" and normalize):
        raise InputError(
            f"dtype can't be {dtype}. Use float32 or bfloat16, or uint8 without normalize."
        )
    if split not in data.shards:
        raise InputError(f"There is no split {split}, only {', '.join(data.shards)}.")
    if not batch_dims or min(batch_dims) < 1:
        raise InputError(f"batch_dims must be positive, as in (8, 32), but is {batch_dims}.")
    worker = WorkerShard(host_index, host_count)
    settings = {
        "image": {"size": image_size, "eval_crop": eval_crop},
        "augment": augment,
        "train": {"batch_size": math.prod(batch_dims) * host_count},
        "seed": seed,
    }
    source = ImageInput(folder, data, checked(Training, settings))
    scaling = normalization.named(normalize, data.statistics) if normalize else None

    def arrange(batch: Batch) -> Batch:
        images = batch["images"]
        if scaling:
            images = tf.cast(images, tf.float32) * scaling.scale + scaling.offset
        batch = {
            name: tf.reshape(value, [*batch_dims, *value.shape[1:]])
            for name, value in {**batch, "images": tf.cast(images, dtype)}.items()
        }
        if transpose:
            n = len(batch_dims) - 1
            batch["images"] = tf.transpose(batch["images"], [*range(n), n + 1, n + 2, n + 3, n])
        return batch

    if synthetic:
        arranged = source.synthetic(worker).take(1).map(arrange).cache().repeat()
    else:
        is_train = split == "train"
        batches = (
            source.training(start_step, worker) if is_train else source.evaluation(split, worker)
        )
        arranged = batches.map(arrange, tf.data.AUTOTUNE, deterministic=True).prefetch(2)
    return (dict(batch) for batch in arranged.as_numpy_iterator())
