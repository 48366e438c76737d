import io
from functools import partial

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, dcmread, examples, uid
from pydicom.encaps import encapsulate

from components.core.errors import UnusableFileError
from components.core.images.picture import Picture
from components.core.images.rendering import Rendering
from tests.data_sets import distance, scan, texture

STORED = np.array([[0, 824, 1064, 1264, 4000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [40, 400], "WindowWidth": [400, 2000]}


def greys(data, **rendering):
    return np.asarray(Picture(data, rendering=Rendering(**rendering)).decode()[0])[0, :, 0].tolist()


def group(**tags):
    item = Dataset()
    item.update(tags)
    return [item]


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_a_scan_is_rescaled_and_shown_through_its_first_window(syntax):
    assert greys(scan(STORED, syntax=syntax, **CT, **WINDOW)) == [0, 0, 128, 255, 255]


def test_a_radiograph_whose_lowest_value_is_white_is_inverted():
    assert greys(scan(STORED, "MONOCHROME1", **CT, **WINDOW)) == [255, 255, 127, 0, 0]
    assert greys(scan(np.array([[0, 55]], np.uint8), "MONOCHROME1")) == [255, 200]


def test_an_enhanced_file_has_its_window_in_groups():
    shared = group(
        PixelValueTransformationSequence=group(**CT), FrameVOILUTSequence=group(**WINDOW)
    )
    assert greys(scan(STORED, SharedFunctionalGroupsSequence=shared)) == [0, 0, 128, 255, 255]


def test_a_table_may_stand_for_the_window():
    [table] = tables = group(LUTDescriptor=[3, 10, 8])
    table.add_new("LUTData", "US", [0, 200, 255])
    values = np.array([[0, 11, 99]], np.uint16)
    assert greys(scan(values, VOILUTSequence=tables)) == [0, 200, 255]


def test_a_range_scales_what_has_no_window_and_may_replace_the_window():
    assert greys(scan(STORED, **CT), float_range=(-200, 310)) == [0, 0, 120, 220, 255]
    windowed = scan(STORED, **CT, **WINDOW)
    assert greys(windowed, float_range=(-200, 310), windows=False) == [0, 0, 120, 220, 255]


def test_colour_and_a_chosen_frame_are_read():
    assert distance(Picture(scan(np.asarray(texture(0)), "RGB")).decode()[0], texture(0)) == 0
    frames = np.arange(6, dtype=np.uint8).reshape(3, 1, 2)
    assert (greys(scan(frames)), greys(scan(frames), bands=[3])) == ([0, 1], [4, 5])


@pytest.mark.parametrize("name", ["ct", "mr", "palette_color", "ybr_color", "jpeg2k"])
def test_the_scanners_files_that_come_with_pydicom_show_a_picture(name):
    picture, _ = Picture(examples.get_path(name).read_bytes()).decode()
    assert np.ptp(np.asarray(picture)) > 150


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_jpeg_keeps_negative_values(syntax, encode):
    values = np.tile(STORED.astype(np.int16) - 1024, (8, 1))
    file = dcmread(io.BytesIO(scan(values, **WINDOW)))
    file.PixelData = encapsulate([bytes(encode(values.view(np.uint16)))])
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(buffer := io.BytesIO())
    assert greys(buffer.getvalue()) == [0, 0, 128, 255, 255]


def test_a_file_without_a_picture_or_cut_short_says_so():
    examples.rt_plan.save_as(plan := io.BytesIO())
    with pytest.raises(UnusableFileError, match="DICOM file with no image"):
        Picture(plan.getvalue())
    with pytest.raises(UnusableFileError, match="can't be decoded"):
        Picture(scan(STORED)[:-4]).decode()
