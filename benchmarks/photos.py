"""Benchmark sets, made from a folder of class folders."""

import shutil
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin


def _originals(source: Path) -> list[Path]:
    found = sorted(source.glob("*/*.jpg"), key=lambda path: path.name)
    if not found:
        raise SystemExit(f"{source} has no class folders of .jpg photos.")
    return found


def variants(source: Path, target: Path, number: int) -> int:
    """Writes distinct, trimmed photos at their originals' quality, and gives their bytes."""
    originals = _originals(source)
    for n, path in enumerate(islice(cycle(originals), number)):
        turn = n // len(originals)
        with JpegImagePlugin.JpegImageFile(path) as photo:
            changed = photo.crop((turn + 1, n % 7, *photo.size))
            changed = ImageOps.mirror(changed) if turn % 2 else changed
            (target / path.parent.name).mkdir(parents=True, exist_ok=True)
            sampling = JpegImagePlugin.get_sampling(photo)
            changed.save(
                target / path.parent.name / f"{n}.jpg",
                qtables=photo.quantization,
                subsampling=sampling,
            )
    return size_of(target)


def of_imagenet_size(source: Path, target: Path) -> list[Path]:
    """Copies the photos of about 500 x 375."""
    for path in _originals(source):
        with Image.open(path) as photo:
            if max(photo.size) == 500 and min(photo.size) >= 320:
                (target / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target / path.parent.name / path.name)
    return _originals(target)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def small(target: Path, numbers: range, classes: int) -> None:
    """Writes distinct pictures of 64 x 64, whose class shows in their colour."""
    tints = np.random.default_rng(0).integers(0, 128, (classes, 3), np.uint8)
    for n in numbers:
        coarse = np.random.default_rng(n).integers(0, 128, (6, 6, 3), np.uint8) + tints[n % classes]
        (folder := target / f"class{n % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC).save(folder / f"{n}.jpg")
