import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw

from components.core.images import appearance
from components.core.related import copies, groups
from tests.data_sets import texture, washer


def thumbnails(pictures):
    return [appearance.of(picture).thumbnail for picture in pictures]


@pytest.mark.parametrize("turn", list(Image.Transpose))
def test_a_mirrored_or_turned_picture_of_another_size_is_a_copy_and_no_other_is(turn):
    pictures = [*map(texture, range(100)), texture(7, (200, 150)).transpose(turn)]
    assert copies.pairs(thumbnails(pictures)).tolist() == [[7, 100], [100, 7]]


def test_the_pictures_of_a_fixed_camera_and_blank_ones_are_no_copies():
    frames = [texture(0) for _ in range(60)]
    for number, frame in enumerate(frames):
        ImageDraw.Draw(frame).point((number, 20), "white")
    assert not len(copies.pairs(thumbnails(frames)))
    assert not len(copies.pairs(thumbnails([Image.new("L", (9, 9))] * 3)))


@pytest.mark.parametrize("jitter", [0.3, 1.5, 3])
def test_plain_parts_that_happen_to_lie_alike_are_no_copies(jitter):
    parts = [washer(n, jitter=jitter) for n in range(150)]
    others = [*map(texture, range(20)), texture(7, (200, 150))]
    assert copies.pairs(thumbnails([*others, *parts])).tolist() == [[7, 20], [20, 7]]


def test_groups_copies_and_crops_share_a_fold():
    pictures = [*map(texture, range(20)), texture(1).transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    digests, named = [f"{n:02d}" for n in range(21)], ["part", "part", *[None] * 19]
    images = pa.table({"digest": digests, "group": named, "thumbnail": thumbnails(pictures)})
    table = groups.of_images(images)
    assert table.group[table.group.duplicated(keep=False)].index.tolist() == ["00", "01", "20"]
    assert table.original[table.original.duplicated(keep=False)].index.tolist() == ["01", "20"]
    crops = table.group[np.repeat(digests, 3)].to_numpy()
    folds = groups.folds(crops)
    assert sorted(np.concatenate([scored for _, scored in folds])) == list(range(63))
    assert not any(set(crops[trained]) & set(crops[scored]) for trained, scored in folds)
    assert groups.folds(["one"] * 9) == []
