import numpy as np
import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from pipelines import local
from pipelines.batches import classes, numpy_batches
from pipelines.workspace import Workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(shape_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    local.run(load_recipe(shape_photos), Workspace(folder), until="transform")
    return folder


def first(workspace, batch_dims=(2, 3), **options):
    return next(numpy_batches(workspace, batch_dims, image_size=(20, 24), **options))


def test_labels_number_the_classes_and_pixels_are_0_to_255(workspace):
    batch = first(workspace, (8,), augment="none")
    strongest = [("red", "green", "blue")[n] for n in batch["images"][:, 10, 10].argmax(axis=1)]
    assert [classes(workspace)[n] for n in batch["labels"]] == strongest
    assert batch["images"].dtype == np.float32
    assert 190 < batch["images"].max() <= 255


def test_batches_are_nested_normalised_and_transposed_on_request(workspace):
    plain = first(workspace, augment="cutmix_mixup")
    assert {name: value.shape for name, value in plain.items()} == {
        "images": (2, 3, 20, 24, 3),
        **dict.fromkeys(["labels", "mix_labels", "ratio", "weights"], (2, 3)),
    }
    shaped = first(
        workspace, augment="cutmix_mixup", normalize="imagenet", dtype="bfloat16", transpose=True
    )["images"]
    expected = (plain["images"] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert shaped.dtype.name == "bfloat16"
    np.testing.assert_allclose(shaped.astype(float), expected.transpose(0, 2, 3, 4, 1), atol=0.01)


def test_hosts_divide_a_held_out_split_between_them(workspace):
    def images(**hosts):
        found = numpy_batches(workspace, (2, 2), split="val", image_size=16, dtype="uint8", **hosts)
        return [
            image.tobytes() for batch in found for image in batch["images"][batch["weights"] == 1]
        ]

    assert images(host_index=0, host_count=2) + images(host_index=1, host_count=2) == images() != []


def test_synthetic_batches_have_the_real_ones_form(workspace):
    real, made = (
        first(workspace, augment="mixup", transpose=True, synthetic=flag) for flag in (False, True)
    )
    assert {k: (v.shape, v.dtype) for k, v in made.items()} == {
        k: (v.shape, v.dtype) for k, v in real.items()
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "There is no split test"),
        ({"host_index": 2, "host_count": 2}, "none has the index 2"),
        ({"normalize": "imagnet"}, "Did you mean imagenet"),
        ({"augment": "cutmixx"}, "augment can't be"),
    ],
)
def test_a_wrong_argument_is_named(workspace, options, message):
    with pytest.raises(InputError, match=message):
        first(workspace, **options)


def test_a_workspace_without_examples_says_how_to_get_them(tmp_path):
    with pytest.raises(InputError, match="--until transform"):
        first(tmp_path)
