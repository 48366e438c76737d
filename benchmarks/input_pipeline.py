"""Times the Trainer's input pipeline beside three that people write by hand, at 224 px.

Ours is timed twice: with its default cache, which holds a set of this size decoded, and with none,
as for a set that is larger than memory. The baselines read from the page cache in each epoch.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from joblib import cpu_count
from PIL import Image

from benchmarks import input_baselines, photos
from components.core.artifacts.transformed import Transformed
from components.core.recipe import load_recipe
from components.core.recipe.training import Resources
from components.core.stage.workers import Workers
from components.core.storage import records
from components.example_gen.executor import ingest
from components.trainer.input.batches import ImageInput
from components.transform.executor import transform

BATCH = 64
_FLIP = "augment.flip=true"  # As the baselines do.


def _annotate(photo: Path) -> None:
    """One box of half the photo's area, about the mean of ILSVRC's."""
    with Image.open(photo) as image:
        width, height = image.size
    corners = {
        "xmin": 0.15 * width,
        "ymin": 0.15 * height,
        "xmax": 0.85 * width,
        "ymax": 0.85 * height,
    }
    box = "".join(f"<{tag}>{value:.0f}</{tag}>" for tag, value in corners.items())
    photo.with_suffix(".xml").write_text(
        f"<annotation><size><width>{width}</width><height>{height}</height></size>"
        f"<object><name>{photo.parent.name}</name><bndbox>{box}</bndbox></object></annotation>"
    )


def _ours(folder: Path, *settings: str) -> list[tf.data.Dataset]:
    recipe = load_recipe(
        folder,
        ["model.freeze=false", "data.split.val=0", f"train.batch_size={BATCH}", *settings, _FLIP],
    )
    work = tempfile.mkdtemp(dir=folder.parent)
    ingest(recipe.data, f"{work}/source", work, Workers())
    transform(f"{work}/source", f"{work}/cut", recipe.cutting, Workers())
    data = Transformed.load(f"{work}/cut")
    caches = Resources(), Resources(cache="none")
    return [ImageInput(f"{work}/cut", data, recipe.training, cache).training() for cache in caches]


def _rate(dataset: tf.data.Dataset, seconds: float) -> float:
    batches = iter(dataset)
    for _ in range(10):
        next(batches)
    started, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        next(batches)
        steps += 1
    return steps * BATCH / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--seconds", type=float, default=3, help="length of one timing")
    parser.add_argument("--repeat", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, originals = Path(scratch, "photos"), Path(scratch, "originals.tfrecord")
        chosen = photos.of_imagenet_size(arguments.photos, folder)
        for photo in chosen:
            _annotate(photo)
        records.write(
            str(originals), (records.serialize({"image": [p.read_bytes()]}) for p in chosen)
        )
        each = originals.stat().st_size / len(chosen) / 1000
        print(f"{len(chosen)} photos, {each:.0f} kB each, {cpu_count()} cores")
        whole, imagenet = "data.format=folders", "augment.crop=imagenet"
        fused = input_baselines.fused_crop(originals, BATCH)
        pairs = {
            "box crops, XML in py_function": (
                input_baselines.boxes_from_xml(chosen, BATCH),
                _ours(folder, "data.format=voc"),
            ),
            "fused crop; ours with its mild crop": (fused, _ours(folder, whole)),
            "fused crop; ours with ImageNet's": (fused, _ours(folder, whole, imagenet)),
            "cutmix_mixup_randaugment_405": (
                input_baselines.mixed_and_augmented(originals, BATCH),
                _ours(folder, whole, "augment=cutmix_mixup_randaugment_405", imagenet),
            ),
        }
        print(f"{'images a second':38}{'baseline':>9}{'cropline':>16}{'no cache':>16}")
        for title, (baseline, ours) in pairs.items():
            # In turns, and each turn's own ratio, since a shared machine's speed drifts.
            turns = np.array(
                [
                    [_rate(side, arguments.seconds) for side in (baseline, *ours)]
                    for _ in range(arguments.repeat)
                ]
            )
            rates, ratios = np.median(turns, axis=0), np.median(turns / turns[:, :1], axis=0)
            figures = "".join(f"{rates[n]:9,.0f}{ratios[n]:6.2f}x" for n in (1, 2))
            print(f"{title:38}{rates[0]:9,.0f}{figures}", flush=True)


if __name__ == "__main__":
    main()
