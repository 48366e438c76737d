from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw, ImageOps

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from tests.data_sets import (
    COLOURS,
    distance,
    encoded,
    inspected,
    prepare,
    stored,
    texture,
    voc_xml,
    write,
)


def test_each_box_is_an_example_in_its_images_split(tmp_path):
    for n in range(20):
        scene = texture(n, (200, 100))
        scene.paste(COLOURS["red"], (10, 20, 50, 80))
        scene.paste(COLOURS["blue"], (100, 10, 190, 40))
        xml = voc_xml(("red", 11, 21, 50, 80), ("blue", 101, 11, 190, 40), size=(200, 100))
        write(tmp_path / "x", {f"{n}.png": encoded(scene, "PNG"), f"{n}.xml": xml})
    folder = prepare(tmp_path / "x", tmp_path)
    for _, label, pixels in stored(folder):
        assert pixels.shape == {"red": (60, 40, 3), "blue": (30, 90, 3)}[label]
        assert np.abs(pixels.astype(int) - COLOURS[label]).max() <= 2
    train, val = (
        Counter(path for path, _, _ in stored(folder, split)) for split in ("train", "val")
    )
    assert val
    assert not train.keys() & val.keys()
    assert list((train + val).values()) == [2] * 20
    with pytest.raises(InputError, match=r"holds several classes \(blue, red\)"):
        prepare(tmp_path / "x", tmp_path / "whole", "crop.mode=whole")


@pytest.mark.parametrize(
    ("size", "setting", "shape"),
    [
        ((1001, 750), "image.size=128", (147, 196)),
        ((750, 1001), "crop.stored_size=90", (120, 90)),
        ((100, 80), "image.size=128", (80, 100)),
        ((4000, 50), "crop.stored_size=100", (10, 800)),
        ((1001, 750), "crop.stored_size=full", (750, 1001)),
    ],
)
def test_an_example_is_capped_and_never_enlarged(tmp_path, size, setting, shape):
    root = write(tmp_path / "x", {"a/1.jpg": encoded(texture(0, size))})
    [(_, _, pixels)] = stored(prepare(root, tmp_path, setting, "data.split.val=0"))
    assert pixels.shape[:2] == shape
    assert distance(pixels, texture(0, size).resize(shape[::-1])) < 5


def test_statistics_are_numpys_on_the_training_split_alone(tmp_path):
    pictures = [np.asarray(texture(n, (30 + n, 20))) // 2 + [0, 10, 20] for n in range(70)]
    contents = {
        f"train/{n % 2}/{n}.png": encoded(Image.fromarray(p.astype(np.uint8)), "PNG")
        for n, p in enumerate(pictures)
    }
    root = write(
        tmp_path / "x",
        {**contents, "val/0/white.png": encoded(Image.new("RGB", (99, 99), "white"), "PNG")},
    )
    found = Transformed.load(prepare(root, tmp_path)).statistics
    pixels = np.concatenate([picture.reshape(-1, 3) for picture in pictures])
    for name in ("min", "max", "mean", "std"):
        assert getattr(found, name) == pytest.approx(getattr(pixels, name)(axis=0), rel=1e-12)


def test_real_ilsvrc_boxes_hold_exactly_the_drawn_objects(real_data, tmp_path):
    """The photos are drawn at other sizes than their XML states."""
    root, expected = tmp_path / "x", {}
    colours = dict(zip(["n01440764", "n01443537", "n01484850"], COLOURS.values(), strict=True))
    for n, path in enumerate(sorted((real_data / "ilsvrc").glob("Annotations/**/*.xml"))):
        xml, name = ElementTree.parse(path), path.relative_to(real_data / "ilsvrc")
        seen = [int(xml.findtext(f"size/{side}")) for side in ("width", "height")]
        size = (round(seen[0] * (0.6, 1.7)[n % 2]) + n, round(seen[1] * (0.6, 1.3)[n % 2]))
        photo, image = (
            Image.new("RGB", size, "white"),
            str(name.with_suffix(".JPEG")).replace("Annotations", "Data"),
        )
        expected[image] = []
        for found in xml.iter("bndbox"):
            corners = [int(found.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")]
            left, top, right, bottom = (
                round(value / seen[k % 2] * size[k % 2]) for k, value in enumerate(corners)
            )
            ImageDraw.Draw(photo).rectangle(
                (left, top, right - 1, bottom - 1), colours[xml.findtext("object/name")]
            )
            expected[image].append((bottom - top, right - left))
        write(root, {str(name): path.read_bytes(), image: encoded(photo, "PNG")})
    write(
        root, {"LOC_synset_mapping.txt": (real_data / "ilsvrc/LOC_synset_mapping.txt").read_bytes()}
    )
    folder = prepare(root, tmp_path, "crop.stored_size=full")
    shapes = {}
    for image, label, pixels in stored(folder):
        assert np.abs(pixels.astype(int) - colours[label]).max() <= 3
        shapes.setdefault(image, []).append(pixels.shape[:2])
    assert shapes == expected
    assert Transformed.load(folder).examples == {"train": 105, "val": 30}
    assert Transformed.load(folder).class_names["n01440764"] == "tench"


def as_another_decoder_shows(path):
    """By libpng and libjpeg through TensorFlow, not by Pillow."""
    data = path.read_bytes()
    if path.suffix == ".png" and (data[25] in (4, 6) or b"tRNS" in data):
        pixels = tf.io.decode_png(data, 4).numpy().astype(float)
        return pixels[..., :3] * pixels[..., 3:] / 255 + 255 - pixels[..., 3:]
    accurate = {"dct_method": "INTEGER_ACCURATE"}
    return (
        tf.io.decode_png(data, 3)
        if path.suffix == ".png"
        else tf.io.decode_jpeg(data, 3, **accurate)
    ).numpy()


def test_every_readable_format_comes_out_as_a_viewer_shows_it(real_data, tmp_path):
    root, settled = real_data / "formats", ["data.class_folders=first", "data.keep=['**']"]
    found = {path: pixels for path, _, pixels in stored(prepare(root, tmp_path, *settled))}
    assert Counter(path.split("/")[0] for path in found) == {"exif": 9, "png": 161, "jpeg": 79}
    assert all(
        "12-bit samples or a DNL marker" in row["reason"] for row in inspected(root)["quarantined"]
    )
    upright = Image.open(root / "exif/Landscape_1.jpg")
    for path, pixels in found.items():
        if path.startswith("exif"):
            # They differ in the number that is printed on them.
            assert distance(pixels, upright.resize(pixels.shape[1::-1])) < 6, path
            assert distance(pixels, ImageOps.mirror(upright).resize(pixels.shape[1::-1])) > 20
        else:
            assert distance(pixels, as_another_decoder_shows(root / path)) < 6, path
