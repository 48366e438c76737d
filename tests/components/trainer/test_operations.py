import csv

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from components.core.recipe.augment import Augment
from components.trainer.input.policies import AUTOAUGMENT_V0, OPERATIONS, Policy, Strength
from tests.data_sets import texture


def applied(name, picture, magnitude, reach=100, place=(0.5, 0.5)):
    strength = Strength(magnitude / 10, reach, tf.constant(place))
    return OPERATIONS[name](tf.constant(np.asarray(picture)), strength).numpy()


def enhancing(kind):
    return lambda picture, m: kind(picture).enhance(1.8 * m + 0.1)


PILLOW = {
    "AutoContrast": lambda picture, m: ImageOps.autocontrast(picture),
    "Equalize": lambda picture, m: ImageOps.equalize(picture),
    "Invert": lambda picture, m: ImageOps.invert(picture),
    "Posterize": lambda picture, m: ImageOps.posterize(picture, max(int(4 * m), 1)),
    "Solarize": lambda picture, m: ImageOps.solarize(picture, int(256 * m)),
    "SolarizeAdd": lambda picture, m: picture.point(
        lambda v: min(v + int(110 * m), 255) if v < 128 else v
    ),
    "Color": enhancing(ImageEnhance.Color),
    "Contrast": enhancing(ImageEnhance.Contrast),
    "Brightness": enhancing(ImageEnhance.Brightness),
    "Sharpness": enhancing(ImageEnhance.Sharpness),
}


@pytest.mark.parametrize("name", PILLOW)
def test_a_colour_operation_is_pillows_on_real_photos(real_data, name):
    photos = [
        Image.open(min(folder.iterdir())).resize((120, 90))
        for folder in sorted((real_data / "flowers").glob("*/"))
    ]
    dull = [photo.point(lambda v: 60 + v // 3) for photo in photos[:2]]
    # The blends round in another order than Pillow's C, and so may differ by one level.
    allowed = 0 if name in ("Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd") else 1
    for photo in [*photos, *dull, Image.new("RGB", (120, 90), (9, 99, 199))]:
        for magnitude in (0, 3, 10, 15):
            difference = applied(name, photo, magnitude).astype(int) - PILLOW[name](
                photo, magnitude / 10
            )
            assert np.abs(difference).max() <= allowed


def test_contrast_blends_towards_the_mean_grey_and_not_the_pixel_count():
    picture = np.zeros((224, 224, 3), np.uint8)
    picture[:, 112:] = 40
    assert np.unique(applied("Contrast", picture, 0)).tolist() == [18, 22]


@pytest.mark.parametrize("magnitude", [10, 15])
def test_solarizes_threshold_does_not_wrap(magnitude):
    assert (applied("Solarize", texture(0), magnitude) == np.asarray(texture(0))).all()


def marked(side=224):
    """Black, with a white mark 50 right of the centre and 20 above it, at 224."""
    picture = np.zeros((side, side, 3), np.uint8)
    y, x = round(91.5 * side / 224 + 0.5), round(161.5 * side / 224 + 0.5)
    picture[y - 3 : y + 3, x - 3 : x + 3] = 255
    return picture


def mark_of(picture):
    return np.argwhere(picture[..., 0] == 255).mean(axis=0)[::-1]


@pytest.mark.parametrize(
    ("name", "magnitude", "x", "y"),
    [
        ("Rotate", 10, 111.5 + 50 * 0.866 - 20 * 0.5, 111.5 - 50 * 0.5 - 20 * 0.866),
        ("Rotate", -10, 111.5 + 50 * 0.866 + 20 * 0.5, 111.5 + 50 * 0.5 - 20 * 0.866),
        ("ShearX", 10, 161.5 - 0.3 * 91.5, 91.5),
        ("ShearY", -5, 161.5, 91.5 + 0.15 * 161.5),
        ("TranslateX", 5, 211.5, 91.5),
        ("TranslateX", -10, 61.5, 91.5),
        ("TranslateY", 5, 161.5, 141.5),
        ("TranslateY", -5, 161.5, 41.5),
    ],
)
def test_a_geometric_operation_moves_the_mark_and_uncovers_grey(name, magnitude, x, y):
    moved = applied(name, marked(), magnitude)
    assert mark_of(moved) == pytest.approx((x, y), abs=0.6)
    assert np.unique(moved).tolist() == [0, 128, 255]


def test_pixel_amounts_scale_with_the_image_and_autoaugment_reaches_further():
    small = marked(112)
    assert mark_of(applied("TranslateX", small, -4)) - mark_of(small) == pytest.approx((-20, 0))
    assert mark_of(applied("TranslateX", small, -4, reach=250)) - mark_of(small) == pytest.approx(
        (-50, 0)
    )
    assert (applied("TranslateY", small, 10, reach=250) == 128).all()
    assert (applied("Cutout", small, 5)[..., 0] == 128).sum() == 20 * 20


def test_cutout_greys_a_square_that_is_clipped_at_the_edge():
    expected = np.zeros((224, 224, 3), np.uint8)
    expected[:40, 72:152] = 128
    assert (applied("Cutout", np.zeros_like(expected), 10, place=(0.0, 0.5)) == expected).all()


def planned(name, examples):
    policy = Policy(Augment.model_validate(name))
    branches, _ = policy.plan(tf.random.stateless_uniform([examples, policy.draws], [0, 0]))
    moves = [*policy.branches, None]
    return [tuple(moves[n] for n in row) for row in branches.numpy()]


def test_randaugment_draws_all_sixteen_operations_and_both_signs_evenly():
    moves = [move for row in planned("randaugment_405", 8000) for move in row]
    assert len(moves) == 32000
    assert len(OPERATIONS) == 16
    for name in OPERATIONS:
        assert sum(move[0] == name for move in moves) == pytest.approx(2000, rel=0.1)
    assert moves.count(("Rotate", -5)) == pytest.approx(1000, rel=0.12)
    assert ("Color", -5) not in moves


def test_autoaugment_applies_each_operation_of_a_sub_policy_with_its_probability():
    rows = planned("autoaugment", 100_000)
    # Only one sub-policy starts with Invert: (Invert, 0.4, 9), then (Rotate, 0.6, 0).
    seconds = [second for first, second in rows if first == ("Invert", 9)]
    assert len(seconds) == pytest.approx(100_000 / 25 * 0.4, rel=0.08)
    assert set(seconds) == {("Rotate", 0), None}
    assert seconds.count(None) / len(seconds) == pytest.approx(0.4, abs=0.04)


def test_the_autoaugment_policy_is_the_published_one(real_data):
    with (real_data / "autoaugment_v0.csv").open() as file:
        published = list(csv.reader(file))[1:]
    assert [[str(value) for move in pair for value in move] for pair in AUTOAUGMENT_V0] == published


def test_a_plan_is_applied_layer_by_layer():
    policy = Policy(Augment.model_validate("randaugment_305"))
    branches = [
        policy.branches.index(("Invert", 5)),
        len(policy.branches),
        policy.branches.index(("TranslateX", 5)),
    ]
    found = tf.function(policy.apply)(
        tf.constant(marked()), tf.constant(branches), tf.zeros([3, 2])
    )
    assert (found.numpy() == applied("TranslateX", 255 - marked(), 5)).all()
