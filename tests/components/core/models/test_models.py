import importlib

import keras
import keras_hub
import numpy as np
import pytest

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.models import applications, classifier
from components.core.recipe import load_recipe
from components.trainer import identity
from tests.data_sets import stored, write

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3)).astype("float32")
NETWORK = """
import keras
from sizes import WIDTH

def build(shape, depth=1):
    layers = [keras.layers.Conv2D(WIDTH, 1) for _ in range(depth)]
    return keras.Sequential([keras.Input(shape), *layers])

def broken(shape):
    return 1 / 0
"""


@pytest.fixture
def built(shape_examples, tmp_path):
    def build(*settings):
        training = load_recipe(
            "x", ["image.size=32", "train.precision=float32", *settings]
        ).training
        return classifier.build(training, Transformed.load(shape_examples), str(tmp_path))

    return build


def normalized(made, pixels=PIXELS):
    return keras.Model(made.model.input, made.model.get_layer("normalize").output)(pixels).numpy()


@pytest.mark.parametrize("name", applications.NAMES.values())
def test_every_application_gets_its_own_preprocessing(name):
    scale, offset, bgr = applications.normalization(name)
    module = importlib.import_module(getattr(keras.applications, name).__module__)
    ours = (PIXELS[..., ::-1] if bgr else PIXELS) * scale + offset
    np.testing.assert_allclose(ours, module.preprocess_input(PIXELS.copy()), atol=1e-4)


def test_resnet50_of_applications_sees_bgr_less_the_mean(built):
    made = built("model.backbone=resnet50", "model.weights=random")
    np.testing.assert_allclose(
        normalized(made), PIXELS[..., ::-1] - [103.939, 116.779, 123.68], atol=1e-3
    )
    assert made.model(PIXELS).shape == (2, 3)
    assert made.backbone.trainable


def test_a_hub_preset_sees_imagenets_normalisation_and_is_frozen(built):
    made = built("model.backbone=hf://timm/resnet18.a1_in1k")
    np.testing.assert_allclose(
        normalized(made), (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], atol=1e-5
    )
    assert [v.path for v in made.model.trainable_variables] == ["logits/kernel", "logits/bias"]


def test_a_model_from_scratch_is_normalised_by_transforms_statistics(built, shape_examples):
    pixels = np.concatenate([p.reshape(-1, 3) for _, _, p in stored(shape_examples, "train")])
    pixels = np.resize(pixels, (len(pixels) // 1024, 32, 32, 3)).astype("float32")
    standard = normalized(built("model.backbone=small_cnn"), pixels)
    assert standard.mean(axis=(0, 1, 2), dtype=float) == pytest.approx([0] * 3, abs=0.05)
    assert standard.std(axis=(0, 1, 2), dtype=float) == pytest.approx([1] * 3, abs=0.05)
    scaled = normalized(built("model.backbone=small_cnn", "model.normalize=min_max"), pixels)
    assert (scaled.min(), scaled.max()) == pytest.approx((0, 1), abs=0.06)


def test_a_preset_comes_from_a_local_folder_with_its_weights_or_without(built, tmp_path):
    saved = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    saved.save_to_preset(str(tmp_path / "tiny"))
    assert (built("model.backbone=tiny").backbone.get_weights()[0] == saved.get_weights()[0]).all()
    random = built("model.backbone=tiny", "model.weights=random", "seed=7").backbone
    assert (random.get_weights()[0] != saved.get_weights()[0]).any()


def test_given_weights_are_loaded(built, tmp_path):
    first = built("model.backbone=small_cnn", "seed=1").backbone
    first.save_weights(tmp_path / "mine.weights.h5")
    second = built("model.backbone=small_cnn", "model.weights=mine.weights.h5").backbone
    assert all(
        (a == b).all() for a, b in zip(first.get_weights(), second.get_weights(), strict=True)
    )


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("net.py", "net.py:build"),
        ("net.py", "net:build"),
        ("zoo/net.py", "zoo.net:build"),
        ("components/net.py", "components/net.py:build"),
    ],
)
def test_the_users_function_is_the_backbone(built, tmp_path, path, name):
    write(tmp_path, {path: NETWORK, "sizes.py": "WIDTH = 5", "components/sizes.py": "WIDTH = 5"})
    made = built(f"model.backbone={name}", "model.args.depth=2")
    assert (len(made.backbone.layers), made.features.output_shape) == (2, (None, 5))


def test_the_key_follows_the_users_code_and_what_it_imports(tmp_path):
    training = load_recipe("x", ["model.backbone=net:build"]).training
    digests = []
    for change in (
        {"net.py": NETWORK, "sizes.py": "WIDTH = 5"},
        {"other.py": "x = 1"},
        {"sizes.py": "WIDTH = 6"},
        {"net.py": NETWORK + "#"},
    ):
        digests.append(identity.of_code(training, str(write(tmp_path, change))))
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.backbone=ResNet5", "Did you mean ResNet50?"),
        ("model.backbone=absent.py:build", "absent.py doesn't exist"),
        ("model.backbone=absent:build", "there is no module absent"),
        ("model.backbone=net.py:biuld", "has no biuld. Did you mean build?"),
        ("model.backbone=net.py:broken", "net.py, line 10): ZeroDivisionError"),
        ("model={backbone: small_cnn, weights: gone.h5}", "gone.h5 doesn't exist"),
        ("model={backbone: small_cnn, args: {wdth: 3}}", "unexpected keyword argument 'wdth'"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(built, tmp_path, setting, message):
    write(tmp_path, {"net.py": NETWORK, "sizes.py": "WIDTH = 5"})
    with pytest.raises(InputError) as raised:
        built(setting)
    assert message in str(raised.value)
