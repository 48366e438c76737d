import numpy as np
import pytest
from PIL import Image as Pillow

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import Box, whole
from components.core.inference.preprocessing import Preprocessing
from components.core.recipe.image import Image
from tests.data_sets import encoded, exif, texture
from tests.fast_engine import preprocessing_in_graph

BOXES = [whole(""), Box("", 0.13, 0.2, 0.9, 0.75), Box("", 0.5, 0.5, 0.501, 0.9)]


def differences(card, data):
    images = [data] * len(BOXES)
    return np.abs(Preprocessing(card)(images, BOXES) - preprocessing_in_graph(card)(images, BOXES))


@pytest.mark.parametrize("crop", ["resize_crop_1", "resize_crop_0.875", "crop_resize"])
@pytest.mark.parametrize("short_side", [None, 40])
def test_numpy_gives_the_pixels_of_the_saved_model(crop, short_side):
    card = ModelCard(image=Image(size=(32, 48), eval_crop=crop), short_side=short_side)
    noise = np.random.default_rng(0).integers(0, 256, (97, 800, 3), np.uint8)
    for data in (
        encoded(Pillow.fromarray(noise), "PNG"),
        encoded(Pillow.fromarray(noise[:, :131]), exif=exif(6)),
        encoded(texture(1, (17, 9)).convert("L")),
    ):
        gaps = differences(card, data)
        assert (gaps.max() <= 2, gaps.mean() < 0.02) == (True, True)  # A half may round either way.


def test_a_large_jpeg_that_is_decoded_smaller_gives_nearly_the_same_pixels():
    card = ModelCard(image=Image(size=(32, 32)), short_side=40)
    photo = texture(2, (120, 90)).resize((1203, 901), Pillow.Resampling.BICUBIC)
    gaps = differences(card, encoded(photo, quality=95, subsampling="4:4:4"))
    assert 0 < gaps.mean() < 0.6
