import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.artifacts.transformed import Transformed
from components.core.images.picture import Picture
from components.core.recipe import load_recipe
from components.core.stage import sealing
from components.core.stage.workers import Workers
from components.example_gen.source import open_source
from cropline.prediction import Request, reader_for
from tests.data_sets import distance, doubts, encoded, inspected, prepare, stored, texture, write


def levels(seed, mode="L"):
    return np.asarray(texture(seed).convert(mode), float)


def deep(values, bits, kind="PNG"):
    """A 16-bit file of these 8-bit levels, in which only the low `bits` are used."""
    values = np.rint(values / 255 * ((1 << bits) - 1)).astype(np.uint16)
    if values.ndim == 2:
        return encoded(Image.fromarray(values), kind)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(("bits", "kind", "mode"), [(12, "TIFF", "L"), (10, "PNG", "RGB")])
def test_the_depth_is_the_data_sets_so_a_dim_image_stays_dim(tmp_path, bits, kind, mode):
    shown = {"a/1.png": levels(1, mode), "b/2.png": levels(2, mode) / 5}
    root = write(tmp_path / "set", {p: deep(v, bits, kind) for p, v in shown.items()})
    examples = prepare(root, tmp_path, "data.split.val=0")
    assert Transformed.load(examples).bit_depth == bits
    pictures = {path: pixels for path, _, pixels in stored(examples)}
    for path, values in shown.items():
        assert distance(pictures[path], np.atleast_3d(values)) < 3
    [asked] = reader_for(ModelCard(bit_depth=bits), Request([f"{root}/b/2.png"])).inputs()
    assert distance(Picture(asked.example.content).decode()[0], pictures["b/2.png"]) < 3


def test_an_outlier_that_darkens_the_rest_is_named_and_a_key_overrides(tmp_path):
    write(tmp_path, {f"{'ab'[n % 2]}/{n}.png": deep(levels(n), 12 if n else 16) for n in range(4)})
    assert "set data.bit_depth=12" in doubts(inspected(tmp_path))[0]
    overridden = inspected(tmp_path, "data.bit_depth=12")
    assert (overridden["bit_depth"], doubts(overridden)[0][-7:]) == (12, "a/0.png")


def test_earlier_images_are_stored_again_when_a_new_one_raises_the_depth(tmp_path):
    def brightness(name, previous=None):
        source = open_source(load_recipe(tmp_path / "set").data)
        manifest = source.ingest(f"{tmp_path}/{name}", str(tmp_path), Workers(), previous)
        sealing.seal(f"{tmp_path}/{name}")
        return manifest.table["brightness"][0].as_py(), manifest.table["key"][0].as_py()

    write(tmp_path / "set", {"a/1.png": deep(levels(1), 10)})
    first = brightness("1")
    assert brightness("2", sealing.SealedArtifact.at(f"{tmp_path}/1")) == first
    write(tmp_path / "set", {"b/2.png": deep(levels(2), 12)})
    later = brightness("3", sealing.SealedArtifact.at(f"{tmp_path}/2"))
    assert (later[0], later[1] != first[1]) == (pytest.approx(first[0] / 4, abs=1), True)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_the_exported_model_scales_as_ingestion_does(mode):
    from components.core.models.decoding import decode

    for data in (deep(levels(0, mode), 12), encoded(texture(0), "PNG")):
        assert distance(decode(data, 12), Picture(data, bit_depth=12).decode()[0]) < 0.01


def test_a_card_without_a_depth_is_written_as_before():
    assert not {"bit_depth", "voc_origin"} & ModelCard().model_dump().keys()
