"""Each backbone is used as it was trained."""

import keras
import keras_hub
import numpy as np
import pytest

from components.core.artifacts.transformed import NO_STATISTICS, Transformed
from components.core.models import classifier, hub
from components.core.recipe import load_recipe
from components.core.recipe.schema import Running
from components.trainer.jobs import open_job
from components.trainer.loop import throughput
from tests.components.core.models.make_references import CASES, FILE, picture


def training(*settings):
    return load_recipe("x", settings).training


def extractor(folder, *settings):
    return classifier.feature_extractor(training(*settings), NO_STATISTICS, str(folder))[0]


# ViT's weights are larger than all the others together.
NUMBERS = [
    pytest.param(n, id=str(case), marks=[pytest.mark.long] * ("vit-base" in case[0]))
    for n, case in enumerate(CASES)
]


@pytest.mark.slow
@pytest.mark.parametrize("number", NUMBERS)
def test_embeddings_agree_with_those_of_transformers_and_timm(number, tmp_path):
    name, side = CASES[number]
    model = extractor(tmp_path, f"model.backbone=hf://{name}", f"image.size={side}")
    [ours] = model(picture(side)[np.newaxis].astype("float32")).numpy()
    theirs = np.load(FILE)[f"arr_{number}"].astype("float32")
    ours = ours[: len(theirs)]  # The backbone's own embedding comes first.
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.9999
    assert f"hf://{name}" in hub.REVISIONS


@pytest.fixture(scope="module")
def presets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("presets")
    shapes = {"image_shape": (70, 70, 3), "position_embedding_shape": (70, 70, 3)}
    keras_hub.models.DINOV2Backbone(
        14, 1, 8, 2, 16, num_register_tokens=2, **shapes
    ).save_to_preset(f"{folder}/dino")
    keras_hub.models.ViTBackbone((80, 80, 3), 16, 1, 2, 8, 16).save_to_preset(f"{folder}/vit")
    return folder


@pytest.mark.parametrize(
    ("name", "size", "inner", "width"),
    [
        ("dino", [8, 8], (56, 56), 16),
        ("dino", [60, 200], (56, 196), 16),
        ("dino", [900, 900], (518, 518), 16),
        ("vit", [100, 130], (96, 128), 8),
    ],
)
def test_a_transformer_takes_any_image_size(presets, name, size, inner, width):
    model = extractor(presets, f"model.backbone={name}", f"image.size={size}", "model.depths=1")
    assert model.get_layer("normalize").output.shape[1:3] == inner
    assert model(np.zeros((1, *size, 3), "float32")).shape == (1, width)


def test_convnext_pools_before_its_last_normalisation(tmp_path):
    settings = "model={backbone: ConvNeXtTiny, weights: random}", "image.size=64"
    network, *_ = classifier.backbone(training(*settings), str(tmp_path))
    kinds = [type(layer) for layer in network.layers[-2:]]
    assert kinds == [keras.layers.GlobalAveragePooling2D, keras.layers.LayerNormalization]


def test_a_frozen_backbone_drops_nothing_while_its_head_trains(shape_examples, tmp_path):
    (tmp_path / "net.py").write_text(
        "import keras\ndef build(shape): return keras.layers.Dropout(0.5)"
    )
    settings = training("model={backbone: net.py:build, freeze: true}", "image.size=32")
    built = classifier.build(settings, Transformed.load(shape_examples), str(tmp_path))
    built.dense["label"].kernel.assign(np.eye(3))
    pixels = picture(32)[np.newaxis].astype("float32")
    frozen = classifier.FrozenBackboneModel(built)
    assert (frozen(pixels, training=True).numpy() == built.model(pixels).numpy()).all()
    assert (built.model(pixels, training=True).numpy() != built.model(pixels).numpy()).any()
    assert len(frozen.trainable_variables) == 2


@pytest.mark.slow
def test_a_transformer_is_fine_tuned_at_a_safe_rate_after_its_head(
    presets, shape_examples, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "cropline")
    monkeypatch.setattr(throughput, "_SECONDS_TO_MEASURE", 1e-9)
    monkeypatch.setattr("components.trainer.loop.fitting._SECONDS_BETWEEN_READS", 0)
    monkeypatch.setattr(throughput, "_LONG_SECONDS", 0)

    def job(*settings):
        chosen = training(f"model.backbone={presets}/dino", "image.size=32", *settings)
        return open_job(shape_examples, chosen, Running(), str(tmp_path))

    tuned = job("model.head_epochs=1", "train={epochs: 2, schedule: constant, batch_size: 8}")
    rates = [logs["learning_rate"] for logs in tuned.train().state.history]
    assert rates == pytest.approx([1e-3, 1e-4])
    assert caplog.text.count("At this speed, training takes at least") == 1
    plan = job("model.train_blocks=1").plan()[0]
    assert (plan.train.learning_rate, plan.solves_again) == (pytest.approx(3e-4), False)
    assert (
        job("model.freeze=false", "train.learning_rate=0.01").plan()[0].train.learning_rate == 0.01
    )
