import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from components.core.errors import UnusableFileError
from components.core.images.picture import Picture
from tests.data_sets import distance, encoded, exif, texture

PHOTO = texture(0)


def shown(data):
    picture, _ = Picture(data).decode()
    assert picture.mode == "RGB"
    return np.asarray(picture)


@pytest.mark.parametrize(
    ("picture", "kind", "options"),
    [
        (PHOTO, "PNG", {}),
        (PHOTO, "BMP", {}),
        (PHOTO, "TIFF", {}),
        (PHOTO, "WEBP", {"lossless": True}),
        (PHOTO, "JPEG", {"progressive": True, "subsampling": 0}),
        (PHOTO.convert("L"), "JPEG", {}),
        (PHOTO.convert("CMYK"), "JPEG", {}),
        (PHOTO.quantize(), "PNG", {}),
        (PHOTO.quantize(), "GIF", {"save_all": True, "append_images": [texture(1)]}),
    ],
)
def test_any_format_and_mode_gives_its_first_frame_in_rgb(picture, kind, options):
    data = encoded(picture, kind, **options)
    assert distance(shown(data), picture.convert("RGB")) < 2
    assert (shown(Picture(data).as_servable()) == shown(data)).all()


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    deep = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert shown(encoded(deep, kind))[0, :, 0].tolist() == [0, 100, 255]


def test_alpha_is_laid_over_white():
    pixels = np.array([[[200, 0, 0, 255], [200, 0, 0, 0], [0, 0, 0, 128]]], np.uint8)
    assert shown(encoded(Image.fromarray(pixels), "PNG"))[0].tolist() == [
        [200, 0, 0],
        [255] * 3,
        [127] * 3,
    ]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(orientation, kind):
    marked = PHOTO.copy()
    marked.info["exif"] = exif(orientation).tobytes()
    upright = ImageOps.exif_transpose(marked)
    data = encoded(PHOTO, kind, exif=exif(orientation), lossless=True, subsampling=0)
    assert Picture(data).size == upright.size
    assert distance(shown(data), upright) < 2


def test_heic_is_decoded_upright():
    """The file is PHOTO with the orientation 6, as libheif encoded it."""
    data = Path(__file__).with_name("turned.heic").read_bytes()
    assert Picture(data).size == (48, 64)
    assert (
        distance(shown(Picture(data).as_servable()), PHOTO.transpose(Image.Transpose.ROTATE_270))
        < 8
    )


def test_stray_bytes_around_the_end_marker_do_no_harm():
    data = encoded(PHOTO)
    assert (shown(data[:-2] + b"\0stray\0" + data[-2:]) == shown(data)).all()
    assert (shown(data + b"trailer") == shown(data)).all()


def test_a_broken_exif_block_is_ignored():
    assert (shown(encoded(PHOTO, exif=b"Exif\0\0II*\0\xff\xff")) == shown(encoded(PHOTO))).all()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "starts with the text '<html>404"),
        (encoded(PHOTO)[:1200], "is truncated"),
        (encoded(PHOTO, "PNG")[:900], "is truncated"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_shows_nothing_says_why(data, reason):
    with pytest.raises(UnusableFileError, match=reason):
        Picture(data).decode(scale=0.1)


def test_a_picture_past_the_pixel_limit_is_refused_by_its_header():
    data = bytearray(encoded(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(
        UnusableFileError, match=r"100,000 x 100,000 pixels, past data.limits.pixels"
    ):
        Picture(bytes(data))
