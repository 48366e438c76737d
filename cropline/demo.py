"""The demo's data: scikit-learn's handwritten digits, laid out as scenes in the ILSVRC layout.

The digits are the UCI optical recognition set, collected and labelled by Alpaydin and Kaynak.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from components.core.storage import files

_NAMES = "zero one two three four five six seven eight nine".split()
_CELL = 56
_GRID = (3, 2)

RECIPE = """\
data:
  path: digits
image:
  size: 32
augment:
  crop: {area: [0.8, 1]}
model:
  backbone: small_cnn
train:
  epochs: 12
  learning_rate: 0.003
gate:
  min: {accuracy: 0.95}
"""


def scenes(
    labels: NDArray[Any], random: np.random.Generator
) -> Iterator[tuple[str, int, list[int]]]:
    """The split, class and digits of each scene. Each digit is in one scene."""
    for label in range(10):
        members = random.permutation(np.flatnonzero(labels == label)).tolist()
        cut = len(members) // 5
        for split, left in (("val", members[:cut]), ("train", members[cut:])):
            while left:
                number = (
                    int(random.integers(2, 6)) if split == "val" or random.random() > 0.1 else 1
                )
                yield split, label, left[:number]
                left = left[number:]


def lay_out(folder: str) -> str:
    """Writes the data and its recipe, unless they are there, and gives the recipe's path."""
    recipe = files.join(folder, "recipe.yaml")
    if files.info(recipe):
        return recipe
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(0)
    for number, (split, label, members) in enumerate(scenes(digits.target, random)):
        name = _NAMES[label]
        stem = f"train/{name}/{name}_{number}" if split == "train" else f"val/val_{number:05d}"
        picture, boxes = _draw(digits.images[members], random)
        # As in ImageNet, some training images show one object and have no XML.
        if split == "train" and len(members) == 1:
            picture = picture.crop(boxes[0])
        else:
            xml = _annotation(name, picture.size, boxes)
            files.write(files.join(folder, f"digits/Annotations/CLS-LOC/{stem}.xml"), xml.encode())
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=92)
        files.write(files.join(folder, f"digits/Data/CLS-LOC/{stem}.JPEG"), buffer.getvalue())
    files.write(recipe, RECIPE.encode())
    return recipe


def _draw(
    digits: NDArray[Any], random: np.random.Generator
) -> tuple[Image.Image, list[tuple[int, int, int, int]]]:
    paper, ink = (tuple(random.integers(low, low + 70, 3).tolist()) for low in (185, 0))
    scene = Image.new("L", (_GRID[0] * _CELL, _GRID[1] * _CELL))
    boxes = []
    for digit, cell in zip(digits, random.permutation(_GRID[0] * _GRID[1]).tolist(), strict=False):
        side = int(random.integers(32, _CELL - 4))
        left, top = (
            _CELL * place + int(random.integers(_CELL - side))
            for place in (cell % _GRID[0], cell // _GRID[0])
        )
        strokes = Image.fromarray((digit * 255 / 16).astype(np.uint8))
        scene.paste(strokes.resize((side, side), Image.Resampling.BICUBIC), (left, top))
        boxes.append((left, top, left + side, top + side))
    return ImageOps.colorize(scene, black=paper, white=ink), boxes


def _annotation(name: str, size: tuple[int, int], boxes: list[tuple[int, int, int, int]]) -> str:
    objects = "".join(
        f"  <object><name>{name}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for left, top, right, bottom in boxes
    )
    return (
        f"<annotation>\n  <size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"{objects}</annotation>\n"
    )
