from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from components.core.artifacts.transformed import Transformed
from components.core.images import tensors
from components.core.recipe import load_recipe
from components.core.recipe.augment import RandomCrop
from components.trainer.input import crops, stores
from components.trainer.input.batches import ImageInput
from components.trainer.loop.feed import WorkerShard
from tests.data_sets import distance, encoded, prepare, stored, texture, voc_xml, write


def source(folder, *settings):
    recipe = load_recipe(
        "x", ["model.freeze=false", "image.size=16", "train.batch_size=8", *settings]
    )
    return ImageInput(folder, Transformed.load(folder), recipe.training, recipe.resources)


def taken(dataset, batches=None):
    found = list(islice(dataset.as_numpy_iterator(), batches))
    return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """101 training crops, ten to a photo, and 13 in val. Each is a class of its own."""
    root = tmp_path_factory.mktemp("numbered")
    for split, numbers in (("train", range(101)), ("val", range(101, 114))):
        for start in numbers[::10]:
            objects = [
                (f"{n:03d}", n % 10, 0, 40, 40) for n in range(start, min(start + 10, numbers.stop))
            ]
            write(
                root / "x",
                {f"{split}/{start}.jpg": None, f"{split}/{start}.xml": voc_xml(*objects)},
            )
    return prepare(root / "x", root)


@pytest.mark.parametrize("batch_size", [8, 7])
def test_each_epoch_has_every_example_once_in_a_new_order(numbered, batch_size):
    images = source(numbered, "augment=none", f"train.batch_size={batch_size}")
    found = taken(images.training(), 2 * images.steps("train"))
    first, second = found["labels"][found["weights"] == 1].reshape(2, 101)
    assert sorted(first) == sorted(second) == list(range(101))
    assert (first == second).mean() < 0.3


def test_crops_of_one_photo_do_not_stay_neighbours(numbered):
    for batch_size in (8, 7):
        photo = (
            taken(
                source(numbered, "augment=none", f"train.batch_size={batch_size}").training(), 12
            )["labels"]
            // 10
        )
        assert (photo[1:] == photo[:-1]).mean() < 0.25


@pytest.mark.parametrize(("workers", "batch_size"), [(2, 8), (3, 9)])
def test_workers_take_equal_steps_over_their_own_examples(numbered, workers, batch_size):
    images = source(numbered, f"train.batch_size={batch_size}")
    shares = [WorkerShard(n, workers) for n in range(workers)]
    trained = [taken(images.training(worker=share), 2 * images.steps("train")) for share in shares]
    own = [set(found["labels"]) for found in trained]
    assert sum(map(len, own)) == len(set().union(*own)) == 101
    assert sum(found["weights"].sum() for found in trained) == 202
    judged = [taken(images.evaluation("val", share)) for share in shares]
    assert {len(found["labels"]) for found in judged} == {2 * batch_size // workers}
    assert sorted(n for found in judged for n in found["labels"][found["weights"] == 1]) == list(
        range(101, 114)
    )


def test_two_workers_make_the_batches_of_one(numbered):
    images = source(numbered)
    halves = [
        taken(images.training(worker=WorkerShard(n, 2)), 15)["images"].reshape(15, 4, -1)
        for n in range(2)
    ]
    assert (
        np.concatenate(halves, axis=1) == taken(images.training(), 15)["images"].reshape(15, 8, -1)
    ).all()


def test_batches_depend_on_the_seed_and_the_step_alone(numbered):
    settings = ["augment=cutmix_mixup_randaugment_405", "augment.crop=imagenet"]
    expected = taken(source(numbered, *settings, "resources.cache=none").training(), 20)
    tf.random.set_seed(99)
    tuned = source(
        numbered,
        *settings,
        "resources={cache: records, input_threads: 1, parallel_reads: 3, prefetch: 1}",
    )
    assert same(
        taken(tuned.training(start=11), 9), {name: value[88:] for name, value in expected.items()}
    )
    assert not np.array_equal(
        taken(source(numbered, "seed=1").training(), 20)["labels"], expected["labels"]
    )


@pytest.mark.parametrize("augment", ["augment.crop=imagenet", "augment.crop=none"])
def test_pixels_in_memory_are_those_that_decoding_a_window_gives(tmp_path, augment):
    noise = np.random.default_rng(0).integers(0, 256, (12, 190, 230, 3), np.uint8)
    files = {
        f"{n % 2}/{n}.jpg": encoded(Image.fromarray(pixels[n:])) for n, pixels in enumerate(noise)
    }
    folder = prepare(write(tmp_path / "x", files), tmp_path)
    cached, decoded = (
        source(folder, augment, "image.size=96", f"resources.cache={cache}")
        for cache in ("pixels", "none")
    )
    assert same(taken(cached.training(), 40), taken(decoded.training(), 40))


@pytest.mark.parametrize(("free", "cache"), [(1201, "pixels"), (1200, "records"), (40, "none")])
def test_the_cache_is_the_fastest_that_fits(monkeypatch, free, cache):
    monkeypatch.setattr(stores, "free_memory", lambda: free)
    assert stores.fitting_cache(record_bytes=10, pixels=100) == cache


def test_the_graph_holds_no_python(numbered):
    dataset = source(
        numbered, "augment=cutmix_mixup_autoaugment", "resources.cache=none"
    ).training()
    graph = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset)
    ).numpy()
    assert b"DecodeAndCropJpeg" in graph
    assert b"PyFunc" not in graph
    assert dataset.element_spec["images"] == tf.TensorSpec([8, 16, 16, 3], tf.uint8)


@pytest.mark.parametrize("order", ["before_mixing", "after_mixing"])
def test_a_policy_without_mixing_is_applied_once(numbered, monkeypatch, order):
    from components.trainer.input import policies

    monkeypatch.setattr(policies, "OPERATIONS", {"Invert": policies.OPERATIONS["Invert"]})
    plain = taken(source(numbered, "augment=none").training(), 2)
    once = source(
        numbered, "augment=none", "augment.randaugment.layers=1", f"augment.order={order}"
    )
    assert same(taken(once.training(), 2), {**plain, "images": 255 - plain["images"]})


def test_the_order_says_whether_a_policy_sees_the_mixed_image(numbered, monkeypatch):
    from components.trainer.input import policies

    monkeypatch.setattr(policies, "OPERATIONS", {"Posterize": policies.OPERATIONS["Posterize"]})
    settings = ["augment=mixup_5_randaugment_101", "train.batch_size=7"]
    after = taken(source(numbered, *settings, "augment.order=after_mixing").training(), 2)
    assert (len(after["images"]), set(np.unique(after["images"]))) == (14, {0, 128})
    assert len(np.unique(taken(source(numbered, *settings).training(), 2)["images"])) > 2


def test_evaluation_is_the_whole_frame_and_is_never_mixed(numbered):
    found = taken(
        source(numbered, "augment=cutmix_mixup_randaugment_405", "image.size=48").evaluation("val")
    )
    assert found.keys() == {"images", "labels", "weights"}
    for (_, label, pixels), image, number in zip(
        stored(numbered, "val"), found["images"], found["labels"], strict=False
    ):
        assert int(label) == number
        assert distance(image, Image.fromarray(pixels).resize((48, 48))) < 1


def test_half_of_the_images_are_mirrored_only_if_flip_is_on(tmp_path):
    ramp = Image.linear_gradient("L").rotate(90)
    folder = prepare(
        write(tmp_path / "x", {"a/1.jpg": encoded(ramp)}), tmp_path, "data.split.val=0"
    )
    for flip, share in ((["augment.flip=true"], 0.5), ([], 1)):
        images = taken(source(folder, *flip).training(), 50)["images"]
        assert (images[:, 8, 0, 0] < images[:, 8, -1, 0]).mean() == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize(("size", "ways"), [("16", 4), ("[16, 24]", 2)])
def test_turns_give_each_way_up_that_keeps_the_shape(tmp_path, size, ways):
    data = write(tmp_path / "x", {"a/1.jpg": encoded(texture(0))})
    folder = prepare(data, tmp_path, "data.split.val=0")
    settings = f"image.size={size}", "augment={crop: none, flip: false, turns: true}"
    turned = source(folder, *settings)
    upright = taken(turned.evaluation("train"))["images"][0]
    expected = {np.rot90(upright, n).tobytes() for n in range(0, 4, 4 // ways)}
    assert {image.tobytes() for image in taken(turned.training(), 8)["images"]} == expected


def drawn(crop, height, width):
    draws = tf.random.stateless_uniform([5000, crops.DRAWS], [0, 0])
    found = crops.windows(
        tf.fill([5000], height),
        tf.fill([5000], width),
        draws,
        RandomCrop.model_validate(crop),
        (224, 224),
    )
    top, left, tall, wide = found.numpy().T
    assert (min(top), min(left)) >= (0, 0)
    assert max(top + tall) <= height
    assert max(left + wide) <= width
    return found.numpy(), tall * wide / (height * width), wide / tall


def test_imagenets_crop_has_its_published_ranges():
    windows, area, aspect = drawn("imagenet", 375, 500)
    assert (area.min(), area.max()) == pytest.approx((0.1, 1), abs=0.03)
    assert area.min() > 0.099
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert (windows[:, :2] + windows[:, 2:] / 2).mean(axis=0) == pytest.approx((187.5, 250), abs=4)


def test_where_no_attempt_fits_the_crop_is_the_centre():
    assert (drawn("imagenet", 64, 2000)[0] == [4, 972, 56, 56]).all()


@pytest.mark.parametrize("size", [(375, 500), (64, 2000), (1, 1)])
def test_the_default_crop_keeps_most_of_any_frame(size):
    assert drawn("mild", *size)[1].min() > 0.58


@pytest.mark.parametrize(
    ("eval_crop", "resized", "window"),
    [
        ("resize_crop_1", (224, 224), (0, 0, 224, 224)),
        ("resize_crop_32", (256, 256), (16, 16, 240, 240)),
        ("resize_crop_0.8", (280, 280), (28, 28, 252, 252)),
        ("crop_resize", (384, 256), (80, 16, 304, 240)),
    ],
)
def test_an_evaluation_crop_takes_its_window(eval_crop, resized, window):
    picture = texture(0, (384, 256))
    settings = load_recipe("x", [f"image.eval_crop={eval_crop}"]).image
    found = tensors.evaluation_view(tf.constant(np.asarray(picture)), settings)
    assert distance(found, picture.resize(resized).crop(window)) < 1


def test_bicubic_overshoot_is_clipped_and_does_not_wrap():
    edge = np.repeat(np.array([[[0] * 3] * 4 + [[255] * 3] * 4], np.uint8), 8, axis=0)
    row = tensors.resize(tf.constant(edge), (32, 32)).numpy()[0, :, 0].astype(int)
    assert (row[0], row[-1]) == (0, 255)
    assert (np.diff(row) >= 0).all()
