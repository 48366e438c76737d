"""The benchmarks' data sets, most of them made from a folder of class folders."""

import random
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps, JpegImagePlugin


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


def resized(source: Path, target: Path, number: int, size: tuple[int, int], quality: int) -> int:
    """Writes distinct photos of one size, and gives their bytes.

    One that is enlarged gets a sensor's noise, without which its file would be far too small.
    """
    originals = _originals(source)
    noise = Image.merge("RGB", [Image.effect_noise(size, 4)] * 3)
    for n, path in enumerate(islice(cycle(originals), number)):
        with Image.open(path) as photo:
            is_enlarged, edge = size[0] > 2 * photo.width, n // len(originals)
            changed = photo.convert("RGB").resize(size, box=(edge, n % 7, *photo.size))
        changed = ImageChops.add(changed, noise, offset=-128) if is_enlarged else changed
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        changed.save(target / path.parent.name / f"{n}.jpg", quality=quality)
    return size_of(target)


def of_imagenet_size(source: Path, target: Path) -> list[Path]:
    """Copies the photos of about 500 x 375."""
    for path in _originals(source):
        with Image.open(path) as photo:
            if max(photo.size) == 500 and min(photo.size) >= 320:
                (target / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target / path.parent.name / path.name)
    return _originals(target)


def subset(source: Path, number: int | None, target: Path) -> Path:
    """Copies so many images at random, or all. They get numbers, as a name may give a split."""
    images = sorted(path for path in source.glob("*/*") if path.is_file())
    random.Random(0).shuffle(images)
    for n, path in enumerate(images[:number]):
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.parent.name / f"{n}{path.suffix}")
    return target


def digits(target: Path) -> Path:
    """Cuts the demo's digits out of their scenes, into class folders that can be split any way."""
    import cropline
    from cropline import demo, inspection
    from pipelines.workspace import Workspace

    with tempfile.TemporaryDirectory() as folder:
        recipe = cropline.load_recipe(demo.lay_out(folder))
        listed = inspection.inspect(recipe, Workspace(Path(folder, "workspace"))).as_json()
        for number, image in enumerate(listed["images"]):
            scene = Image.open(Path(recipe.data.path, image["path"]))
            whole = {"label": image["label"], "xmin": 0, "ymin": 0, "xmax": 1, "ymax": 1}
            for place, box in enumerate(image["boxes"] or [whole]):
                corners = [box[key] for key in ("xmin", "ymin", "xmax", "ymax")]
                left, top, right, bottom = np.round(np.multiply(corners, scene.size * 2))
                (own := target / box["label"]).mkdir(parents=True, exist_ok=True)
                scene.crop((left, top, right, bottom)).save(own / f"{number}-{place}.png")
    return target


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def small(target: Path, numbers: range, classes: int) -> None:
    """Writes distinct pictures of 64 x 64, whose class shows in their colour."""
    tints = np.random.default_rng(0).integers(0, 128, (classes, 3), np.uint8)
    for n in numbers:
        coarse = np.random.default_rng(n).integers(0, 128, (6, 6, 3), np.uint8) + tints[n % classes]
        (folder := target / f"class{n % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC).save(folder / f"{n}.jpg")
