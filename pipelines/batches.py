"""NumPy batches from a workspace, for people who train in JAX or elsewhere."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from components.core.artifacts.transformed import Transformed
from components.core.models import gpu_setup, normalization
from components.core.recipe.loading import checked
from components.core.recipe.schema import Training
from components.core.recipe.training import Resources
from components.trainer.input.batches import ImageInput
from components.trainer.input.numpy_batches import Arrays, arrays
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
) -> Iterator[Arrays]:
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
    settings = checked(
        Training,
        {"image": {"size": image_size, "eval_crop": eval_crop}, "augment": augment, "seed": seed},
    )
    return arrays(
        ImageInput(folder, data, settings),
        split,
        batch_dims,
        WorkerShard(host_index, host_count),
        normalization=normalization.named(normalize, data.statistics) if normalize else None,
        dtype=dtype,
        transpose=transpose,
        synthetic=synthetic,
        start_step=start_step,
    )
