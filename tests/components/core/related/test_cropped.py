import numpy as np
import pandas as pd
import pytest
from PIL import Image

from components.core.related import cropped
from components.core.related.cropped import Grey, Matches, of_images
from tests.data_sets import washer


def is_copy(first, second, controls=(), matches=None):
    pictures = enumerate([first, second, *controls])
    first, second, *controls = (Grey(str(n), picture.copy) for n, picture in pictures)
    return cropped.is_copy(first, second, controls, matches)


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 16), np.uint8)
    return Image.fromarray(coarse).resize((160, 120), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("turn", list(Image.Transpose))
def test_a_mirrored_or_turned_picture_is_a_copy(turn):
    assert is_copy(scene(0), scene(0).transpose(turn))


@pytest.mark.parametrize("box", [(16, 12, 144, 108), (40, 0, 160, 120), (0, 30, 110, 120)])
def test_a_crop_is_a_copy_in_either_order(box):
    part = scene(1).crop(box).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert (is_copy(scene(1), part), is_copy(part, scene(1))) == (True, True)


def test_other_pictures_and_blank_ones_are_no_copies():
    blank = Image.new("L", (160, 120))
    assert not any(is_copy(scene(0), other) for other in (scene(1), scene(2), blank))
    assert not is_copy(blank, blank)


def test_plain_pictures_that_all_look_alike_are_no_copies():
    first, second, *others = (Image.blend(scene(0), scene(seed), 0.2) for seed in range(1, 5))
    assert (is_copy(first, second), is_copy(first, second, others)) == (True, False)
    assert is_copy(first, first.transpose(Image.Transpose.FLIP_LEFT_RIGHT), others)


def test_two_plain_parts_that_lie_alike_are_no_copies():
    first, second = (washer(seed, jitter=0).convert("L") for seed in (0, 1))
    controls = [washer(seed, jitter=0.5).convert("L") for seed in (2, 3, 4)]
    assert (is_copy(first, second), is_copy(first, second, controls)) == (True, False)


def test_one_like_crop_does_not_make_a_whole_scene_a_copy():
    digests = pd.Series(["single", "scene", "scene", "scene", "again", "again"])
    assert of_images([(0, 1)], digests) == []
    assert of_images([(1, 4), (2, 5)], digests) == [("again", "scene"), ("scene", "again")]


def test_a_later_search_reads_only_the_pictures_of_new_comparisons():
    first, second, *others = (Image.blend(scene(0), scene(seed), 0.2) for seed in range(1, 5))
    assert is_copy(first, second, matches=(earlier := Matches()))
    assert cropped.is_copy(Grey("0", None), Grey("1", None), matches=Matches(earlier.used))
    assert not is_copy(first, second, others, Matches(earlier.used))
