"""Measures a whole run's peak memory on 10,000 and on 100,000 images.

The backbone is tiny, so that it ends in minutes, but its embeddings are as wide as the default's.
"""

import tempfile
from pathlib import Path

from benchmarks import photos
from benchmarks.measuring import Cost, apart, cost_of

_WIDTH = 4 * 5 * 384  # Four depths, pooled in five ways.


def _save_backbone(folder: Path) -> None:
    import keras_hub

    shapes = {"image_shape": (16, 16, 3), "position_embedding_shape": (16, 16, 3)}
    keras_hub.models.DINOV2Backbone(4, 4, 384, 6, 8, **shapes).save_to_preset(str(folder))


def _run(folder: Path, backbone: Path, workspace: Path) -> Cost:
    import cropline
    import pipelines.launcher  # noqa: F401  (Its imports aren't the run's memory.)

    recipe = cropline.load_recipe(folder, [f"model.backbone={backbone}", "image.size=16"])
    return cost_of(lambda: cropline.run(recipe, workspace))


def main() -> None:
    made = 0
    with tempfile.TemporaryDirectory() as scratch:
        apart(_save_backbone, backbone := Path(scratch, "backbone"))
        for number in (10_000, 100_000):
            photos.small(folder := Path(scratch, "images"), range(made, made := number), 10)
            cost = apart(_run, folder, backbone, workspace := Path(scratch, f"work{number}"))
            stored = sum(path.stat().st_size for path in workspace.glob("embeddings/*/*.tfrecord"))
            print(
                f"{number:7,} images: a peak of {cost.peak_mb:,.0f} MB. The embeddings have "
                f"{4 * _WIDTH * number / 1e6:,.0f} MB, stored in {stored / 1e6:,.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
