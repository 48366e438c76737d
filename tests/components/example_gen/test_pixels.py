import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from components.core.artifacts.card import ModelCard
from components.core.artifacts.transformed import Transformed
from components.core.errors import UnusableFileError
from components.core.images import depth
from components.core.images.picture import Picture
from components.core.images.rendering import Note, Rendering
from components.core.recipe import load_recipe
from components.core.stage import sealing
from components.core.stage.workers import Workers
from components.example_gen.source import open_source
from cropline.prediction import Request, in_memory, reader_for
from tests.data_sets import (
    choices,
    distance,
    doubts,
    encoded,
    inspected,
    prepare,
    scan,
    stored,
    texture,
    write,
)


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


@pytest.mark.parametrize("is_deep", [False, True])
def test_a_model_knows_whether_its_images_had_all_16_bits(tmp_path, is_deep):
    images = {f"{'ab'[n]}/{n}.png": deep(levels(n), 16) if is_deep else None for n in range(2)}
    data = Transformed.load(prepare(write(tmp_path / "set", images), tmp_path, "data.split.val=0"))
    card = data.model_card(ModelCard().image)
    assert (card.bit_depth, card.is_of_deep_images) == (None, is_deep)


def test_an_outlier_that_darkens_the_rest_is_named_and_a_key_overrides(tmp_path):
    write(tmp_path, {f"{'ab'[n % 2]}/{n}.png": deep(levels(n), 12 if n else 16) for n in range(4)})
    assert choices(inspected(tmp_path)) == ["data.bit_depth=12", "data.bit_depth=16"]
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
    assert not {"bit_depth", "rendering", "voc_origin"} & ModelCard().model_dump().keys()


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def bands(seed, number):
    return np.dstack([levels([seed, band]) for band in range(number)]).astype(np.uint8)


def data_set(folder, file_of, suffix=".tif"):
    return write(folder / "set", {f"{'ab'[n % 2]}/{n}{suffix}": file_of(n) for n in range(4)})


def seen(root, *settings):
    """Returns the pictures that a model is trained on, and its card. `predict` sees the same."""
    work = root.parent / "work"
    assert not inspected(root, "data.split.val=0", *settings)["would_stop"]
    examples = prepare(root, work, "data.split.val=0", *settings)
    card = Transformed.load(examples).model_card(load_recipe(root).image)
    card = ModelCard.model_validate_json(card.model_dump_json())
    pictures = {}
    for path, _, pixels in stored(examples):
        [asked] = reader_for(card, Request([f"{root}/{path}"])).inputs()
        pictures[path[2]] = np.asarray(Picture(asked.example.content).decode()[0], float)
        assert distance(pictures[path[2]], pixels) < 3
    return [pictures[n] for n in sorted(pictures)], card


def with_gaps(values):
    values = values.astype(np.float32)
    values[:9], values[9, :3] = -9999, (np.nan, 1e9, np.inf)
    return values


SCALES = {
    "reflectances past 1": lambda v: tiff(np.float32(v / 150)),
    "tiny doubles": lambda v: tiff(v * 1e-7 - 1e-5, compression="lzw"),
    "heights with gaps": lambda v: tiff(with_gaps(v + 2000)),
    "signed": lambda v: tiff(np.int16(v * 8 - 1000)),
    "thermal": lambda v: encoded(Image.fromarray(np.uint16(29_000 + v * 4)), "PNG"),
    "scans without a window": lambda v: scan(np.uint16(v * 8), RescaleIntercept=-9, RescaleSlope=2),
}


@pytest.mark.parametrize("form", SCALES)
def test_one_range_scales_all_the_images_whose_values_have_no_white(tmp_path, form):
    truth = [levels(n) * (0.5 if n else 1) for n in range(4)]
    pictures, _ = seen(data_set(tmp_path, lambda n: SCALES[form](truth[n])))
    shown, wanted = (np.ravel([own[10:] for own in side]) for side in (np.mean(pictures, 3), truth))
    assert np.corrcoef(shown, wanted)[0, 1] > 0.999
    assert np.ptp(shown) > 150


@pytest.mark.parametrize(("low", "high", "fill"), [(0, 1, -999), (29_000, 30_000, 0), (2, 3, 99)])
def test_a_fill_value_is_no_part_of_the_range(low, high, fill):
    values = np.linspace(low, high, 400, dtype="float32").reshape(20, 20)
    assert depth.extent(np.pad(values, 3, constant_values=fill)) == (low, high)


def test_an_array_is_scaled_as_its_file_whatever_is_in_its_batch(tmp_path):
    def shown(batch, card):
        return card.picture(in_memory.encoded(batch, card)[0]).decode()[0]

    pictures, card = seen(data_set(tmp_path, lambda n: tiff(np.float32(levels(n) / 150))))
    assert distance(shown(np.float32(levels(0) / 150), card), pictures[0]) == 0
    batch = np.stack([levels(0, "RGB") / 255, levels(1, "RGB")])
    assert distance(shown(batch, ModelCard()), texture(0)) == 0


def test_images_that_an_outlier_flattens_stop_the_run(tmp_path):
    root = data_set(tmp_path, lambda n: tiff(np.float32(levels(n) * (1 if n else 1000))))
    inspection = inspected(root)
    assert inspection["would_stop"]
    own, kept = choices(inspection)
    assert not inspected(root, kept)["would_stop"]
    assert inspected(root, own)["rendering"]["float_range"] == [0, 255]
    assert distance(seen(root, own)[0][1][..., 0], levels(1)) < 1


STACKS = {
    "pages": lambda v: tiff(np.moveaxis(v, 2, 0), photometric="minisblack"),
    "bands": lambda v: tiff(v, photometric="minisblack", planarconfig="contig", compression="lzw"),
    "planes": lambda v: tiff(
        np.moveaxis(v, 2, 0) * np.uint16(257), photometric="minisblack", planarconfig="separate"
    ),
    "infrared": lambda v: tiff(v[..., :4], photometric="rgb", extrasamples=[0]),
    "infrared as alpha": lambda v: tiff(v[..., :4], photometric="rgb", extrasamples=[2]),
    "infrared in a PNG": lambda v: encoded(Image.fromarray(v[..., :4]), "PNG"),
    "frames": lambda v: scan(np.moveaxis(v, 2, 0).copy()),
}


@pytest.mark.parametrize("form", STACKS)
def test_bands_that_would_be_lost_stop_the_run_until_they_are_chosen(tmp_path, form):
    root = data_set(tmp_path, lambda n: STACKS[form](bands(n, 13)))
    inspection = inspected(root)
    assert (inspection["would_stop"], choices(inspection)[0]) == (True, "data.bands=[1,2,3]")
    pictures, _ = seen(root, "data.bands=[4,1,2]")
    assert distance(pictures[0], bands(0, 4)[..., [3, 0, 1]]) == 0
    assert "asks for band 14" in inspected(root, "data.bands=[14]")["quarantined"][0]["reason"]


def test_a_model_needs_its_bands_to_answer_for_a_stack():
    with pytest.raises(UnusableFileError, match="has 13 bands"):
        ModelCard().picture(STACKS["bands"](bands(0, 13)))
    card = ModelCard(rendering=Rendering(bands=(3, 2, 1)))
    for given in (bands(0, 5), Image.open(io.BytesIO(STACKS["pages"](bands(0, 5))))):
        [data] = in_memory.encoded(given, card)
        assert distance(card.picture(data).decode()[0], bands(0, 3)[..., ::-1]) == 0


def test_a_thumbnail_an_opaque_band_and_one_odd_file_stop_nothing(tmp_path):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(bands(0, 3))
        file.write(bands(0, 3)[::4, ::4])
    padded = np.dstack([bands(1, 3), np.full((48, 64), 255, np.uint8)])
    files = [buffer.getvalue(), tiff(padded, photometric="rgb", extrasamples=[0])]
    files += [STACKS["pages"](bands(2, 2)), None]
    inspection = inspected(data_set(tmp_path, files.__getitem__))
    assert (inspection["would_stop"], inspection["repairs"][Note.DROPPED]) == (False, 1)


def drawing(ink, seed=0):
    strokes = texture(seed).convert("L").point(lambda level: 255 * (level > 140))
    return Image.merge("RGBA", [*[Image.new("L", strokes.size, ink)] * 3, strokes])


def test_ink_of_any_colour_shows_and_an_earlier_model_still_gets_white(tmp_path):
    root = data_set(tmp_path, lambda n: encoded(drawing(255 * (n < 2), n), "PNG"), ".png")
    pictures, _ = seen(root)
    assert distance(pictures[0][..., 0], drawing(0, 0).getchannel("A")) == 0
    assert distance(255 - pictures[2][..., 0], drawing(0, 2).getchannel("A")) == 0
    assert np.min(ModelCard().picture((root / "a/0.png").read_bytes()).decode()[0]) == 255


def test_the_exported_model_has_the_same_canvas_and_range():
    from components.core.models.decoding import decode

    rendering = Rendering(canvas="auto", deep_range=(29_000, 30_024))
    files = [encoded(drawing(ink), kind) for ink in (0, 255) for kind in ("PNG", "WEBP")]
    for data in (*files, SCALES["thermal"](levels(0))):
        wanted = Picture(data, rendering=rendering).decode()[0]
        assert distance(decode(data, None, rendering), wanted) < 0.01


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
_CURVE = SRGB.index(b"para") + 8
LINEAR = SRGB[:_CURVE] + struct.pack(">HHi", 0, 0, 1 << 16) + SRGB[_CURVE + 8 :]
# Other primaries, and the same greys.
SWAPPED = SRGB.replace(b"rXYZ", b"-XYZ").replace(b"gXYZ", b"rXYZ").replace(b"-XYZ", b"gXYZ")


def in_profile(seed, profile, kind):
    picture = ImageCms.profileToProfile(texture(seed), io.BytesIO(SRGB), io.BytesIO(profile))
    return encoded(picture, kind, icc_profile=profile, subsampling=0)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_the_pictures_of_several_scanners_look_alike(tmp_path, kind):
    profiles = [SWAPPED, LINEAR, SWAPPED, SRGB]
    root = data_set(tmp_path, lambda n: in_profile(n, profiles[n], kind), f".{kind}")
    pictures, card = seen(root)
    assert max(distance(picture, texture(n)) for n, picture in enumerate(pictures)) < 3
    assert card.picture(in_profile(0, SRGB, kind)).is_servable
    assert ModelCard().picture(in_profile(0, LINEAR, kind)).is_servable


@pytest.mark.parametrize("profiles", [[SWAPPED] * 4, [SWAPPED, *[SRGB] * 3]], ids=["all", "one"])
def test_a_mild_profile_that_tells_no_sources_apart_is_kept(tmp_path, profiles):
    _, card = seen(data_set(tmp_path, lambda n: in_profile(n, profiles[n], "JPEG"), ".jpg"))
    assert not card.picture(in_profile(0, LINEAR, "JPEG")).is_servable
    assert card.picture(in_profile(0, SWAPPED, "JPEG")).is_servable


@pytest.mark.parametrize("suffix", ["", ".dcm", ".840.17"])
def test_scans_are_found_with_any_name(tmp_path, suffix):
    root = data_set(tmp_path, lambda n: scan(np.uint8(levels(n))), suffix)
    assert distance(seen(root)[0][3][..., 0], levels(3)) == 0
