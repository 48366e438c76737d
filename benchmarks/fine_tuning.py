"""Sets fine-tuning beside timm, with the same weights, split, size, epochs and precision.

Each seed deals the splits anew. A time runs from the loaded network to the last epoch's validation.
For cropline it includes solving the head, tracing the graphs and writing checkpoints.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import measuring, photos, pytorch
from components.core.recipe.training import DINOV2, RESNET

_SPLIT = "data.split={val: 0.1, test: 0.4}"


class Case(NamedTuple):
    settings: list[str]
    timm: dict[str, Any]


_CASES = {
    "resnet": Case(
        [f"model.backbone={RESNET}", "image.size=[128, 128]", "model.freeze=false"],
        {"model": "resnet18.a1_in1k", "size": 128, "blocks": 0, "learning_rate": 1e-3},
    ),
    "dinov2": Case(
        [f"model.backbone={DINOV2}", "image.size=[112, 112]", "model.train_blocks=2"],
        {
            "model": "vit_small_patch14_dinov2.lvd142m",
            "size": 112,
            "blocks": 2,
            "learning_rate": 3e-4,
        },
    ),
}
# As timm's script does.
_ALIKE = ["image.fit_shape=false", "train.class_weights=none", "augment.flip=true"]


def _cropline(data: Path, work: Path, settings: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns its figures, and what timm needs for the same training."""
    import cropline
    from components.core.features.heads import target_array
    from components.trainer.jobs import open_job
    from components.trainer.loop import precision
    from cropline import startup
    from pipelines.workspace import Workspace

    startup.collect_garbage_rarely()
    recipe = cropline.load_recipe(data, settings)
    examples = cropline.run(recipe, work, until="transform").outputs["transformed_examples"]
    job: Any = open_job(examples, recipe.training, recipe.running(), Workspace(work).folder)
    job.built  # noqa: B018  (timm's time leaves out loading the weights too.)
    started = time.perf_counter()
    loop = job.train()
    seconds = time.perf_counter() - started

    [head], listed = job.heads, []
    for split in job.data.shards:
        rows = job.describe(job.data, split)
        labels = target_array(rows.labels.tolist(), head).argmax(axis=1).tolist()
        listed += [
            {"path": str(data / path), "split": split, "label": label}
            for path, label in zip(rows.path, labels, strict=True)
        ]
    truth = [example["label"] for example in listed if example["split"] == "test"]
    vectors = job.embedder(job.built, "Scoring")("test", np.arange(len(truth)))
    accuracy = (job.built.head(vectors).numpy().argmax(axis=1) == truth).mean()
    return (
        {"epoch kept": loop.state.best_epoch, "accuracy": accuracy, "seconds": seconds},
        {"examples": listed, "bfloat16": precision.fastest(has_gpus=False) == "mixed_bfloat16"},
    )


def _compare(case: Case, data: Path, seed: int, epochs: int, python: str) -> dict[str, Any]:
    settings = [*case.settings, *_ALIKE, _SPLIT, f"train.epochs={epochs}"]
    settings += [f"data.split_version={seed}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        ours, job = measuring.apart(_cropline, data, Path(folder, "workspace"), settings)
        file = Path(folder, "job.json")
        file.write_text(json.dumps(case.timm | job | {"epochs": epochs, "seed": seed}))
        script = Path(__file__).with_name("timm_script.py")
        theirs = json.loads(subprocess.check_output([python, script, file]))
    return ours | {f"timm's {name}": value for name, value in theirs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="Folders of class folders.")
    parser.add_argument("--python", help=pytorch.HELP)
    parser.add_argument("--models", nargs="+", choices=_CASES, default=list(_CASES))
    parser.add_argument("--images", type=int, help="Takes only so many of each folder.")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        python = given.python or pytorch.installed_in(Path(scratch, "torch"))
        for number, data in enumerate(given.data):
            name = data.resolve().name
            data = photos.subset(data, given.images, Path(scratch, str(number)))
            for model in given.models:
                seeds = range(1, given.seeds + 1)
                rows = [_compare(_CASES[model], data, n, given.epochs, python) for n in seeds]
                table = pd.DataFrame(rows, [f"seed {seed}" for seed in seeds])
                table.loc["mean"] = table.mean()
                table["ratio"] = table["seconds"] / table["timm's seconds"]
                print(f"{name}, {model}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
