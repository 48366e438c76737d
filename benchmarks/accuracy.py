"""Sets the default model beside a frozen ResNet-18, on a test split of 0.3."""

import argparse
import tempfile
from pathlib import Path

import cropline
from benchmarks.measuring import apart

_SPLIT = "data.split={train: 0.6, val: 0.1, test: 0.3}"
_RESNET = ["model.backbone=hf://timm/resnet18.a1_in1k", "model.embeddings=none"]
_MODELS = {"the default": [], "ResNet-18, with its head from the loop": _RESNET}


def _accuracy(photos: Path, settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as workspace:
        recipe = cropline.load_recipe(photos, [_SPLIT, *settings])
        return cropline.run(recipe, workspace).metrics["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    photos = parser.parse_args().photos
    for name, settings in _MODELS.items():
        print(f"{name}: {apart(_accuracy, photos, settings):.3f}", flush=True)


if __name__ == "__main__":
    main()
