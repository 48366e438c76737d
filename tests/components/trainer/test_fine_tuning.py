"""Fine-tuning: its defaults, blocks, rates, start and choice of the epoch."""

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

from components.core.artifacts.transformed import NO_STATISTICS
from components.core.models import blocks, classifier
from components.core.recipe import load_recipe
from components.core.recipe.schema import Running
from components.core.recipe.training import EarlyStopping, Train
from components.trainer.jobs import open_job
from components.trainer.loop import metrics, optimizers, precision
from components.trainer.loop.fitting import Loop, _frozen
from components.trainer.loop.state import Monitor, Patience, State


def training(*settings):
    return load_recipe("x", settings).training


def resnet():
    stacks = {"stackwise_num_filters": [64, 8], "stackwise_num_blocks": [2, 1]}
    return keras_hub.models.ResNetBackbone(
        [64], [3], **stacks, stackwise_num_strides=[1, 2], block_type="basic_block"
    )


def dino():
    shapes = {"image_shape": (56, 56, 3), "position_embedding_shape": (56, 56, 3)}
    return keras_hub.models.DINOV2Backbone(14, 3, 8, 2, 16, **shapes)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    keras.utils.set_random_seed(0)
    resnet().save_to_preset(folder := str(tmp_path_factory.mktemp("resnet")))
    return folder


@pytest.fixture
def job(preset, shape_examples, tmp_path):
    def make(*settings, workspace="workspace"):
        small = f"model.backbone={preset}", "image.size=32", "train.batch_size=16", "train.epochs=2"
        chosen = training(*small, "model.freeze=false", *settings)
        return open_job(shape_examples, chosen, Running(), str(tmp_path / workspace))

    return make


def test_only_a_pretrained_backbone_gets_the_defaults_of_fine_tuning():
    for setting in ("model.freeze=false", "model.train_blocks=2", "model.head_epochs=1"):
        assert training(setting).train.weight_decay == 0.05
    assert training("model.freeze=false", "train.layer_decay=1").train.layer_decay == 1
    for others in (["model.weights=random"], ["model.backbone=small_cnn"]):
        plain = training("model.freeze=false", *others)
        assert (plain.train.weight_decay, plain.epochs()) == (None, 20)


@pytest.mark.parametrize(
    ("build", "firsts"),
    [
        (
            resnet,
            ["conv1_conv", "stack0_block0_1_conv", "stack0_block1_1_conv", "stack1_block0_1_conv"],
        ),
        (dino, ["embeddings", "layers_0", "layers_1", "layers_2"]),
        (
            lambda: keras_hub.models.ViTBackbone((32, 32, 3), 16, 2, 2, 8, 16),
            ["vit_patching_and_embedding", "transformer_block_1", "transformer_block_2"],
        ),
        (
            lambda: keras.Sequential(
                [
                    keras.Input([8, 8, 3]),
                    keras.layers.Conv2D(2, 1, name="a"),
                    keras.layers.BatchNormalization(),
                    keras.layers.Conv2D(2, 1, name="b"),
                ]
            ),
            ["a", "b"],
        ),
    ],
)
def test_blocks_are_the_stem_and_each_residual_block_or_transformer_layer(build, firsts):
    parts = blocks.of(network := build())
    assert [block[0].name for block in parts] == firsts
    covered = [id(weight) for block in parts for layer in block for weight in layer.weights]
    assert sorted(covered) == sorted(map(id, network.weights))


def test_the_last_blocks_include_the_final_normalisation():
    blocks.train_only_last(network := dino(), 2)
    names = {
        weight.path.removeprefix("encoder/").split("/")[0] for weight in network.trainable_weights
    }
    assert names == {"layers_1", "layers_2", "layernorm"}


@pytest.mark.parametrize("mixed", ["float32", "mixed_float16"])
def test_each_block_moves_and_decays_at_its_share_of_the_rate(mixed):
    head, block, unused = variables = [keras.Variable([[1.0]], name="kernel") for _ in range(3)]
    train = Train(optimizer="sgd", weight_decay=1.0, precision=mixed)
    optimizer = optimizers.build(train, variables, ".", {id(block): 0.25, id(unused): 0.5})
    optimizer.learning_rate = 0.1
    optimizer.apply([optimizer.scale_loss(tf.constant([[1.0]]))] * 2, [head, block])
    assert np.ravel([v.numpy() for v in variables]) == pytest.approx([0.8, 0.95, 1.0])
    assert optimizer.learning_rate.numpy() == pytest.approx(0.1)


def test_the_best_epoch_has_the_least_brier_score_of_those_as_accurate_as_the_start():
    def logs(accuracy, brier):
        return {"val_accuracy": accuracy, "val_brier": brier, "val_loss": 1.0}

    state, monitor = State(start=logs(0.8, 0.3)), Monitor("val_brier", -1, "val_accuracy")
    epochs = [logs(0.9, 0.4), logs(0.79, 0.1), logs(0.8, 0.2), logs(0.85, 0.25)]
    assert [state.finish_epoch(own, monitor) for own in epochs] == [False, False, True, False]
    assert state.best_epoch == 3


@pytest.mark.parametrize(("accuracy", "is_chosen"), [(0.85, True), (0.8, False)])
def test_the_last_epoch_beats_the_start_by_its_accuracy_alone(accuracy, is_chosen):
    state = State(start={"val_accuracy": 0.8, "val_brier": 0.3, "val_loss": 1.0})
    logs = {"val_accuracy": accuracy, "val_brier": 0.31, "val_loss": 1.0}
    assert state.finish_epoch(logs, Monitor("val_brier", -1, "val_accuracy"), True) == is_chosen


def test_a_faultless_start_is_not_beaten_by_rounding():
    state = State(start={"val_accuracy": 1.0, "val_brier": 2e-7, "val_loss": 1e-4})
    logs = {"val_accuracy": 1.0, "val_brier": 1e-7, "val_loss": 1e-5}
    assert not state.finish_epoch(logs, Monitor("val_brier", -1, "val_accuracy"), True)


def test_an_epoch_whose_head_is_still_to_be_solved_is_not_chosen():
    state = State(start={"val_accuracy": 0.8, "val_brier": 0.3, "val_loss": 1.0})
    logs = {"val_accuracy": 0.9, "val_brier": 0.1, "val_loss": 1.0}
    assert not state.finish_epoch(logs, Monitor("val_brier", -1, "val_accuracy"), is_ready=False)


def test_without_val_the_epoch_whose_head_was_solved_is_chosen():
    state, monitor = State(), Monitor("accuracy", 1, "val_")
    state.finish_epoch({"accuracy": 0.99, "loss": 0.1}, monitor, is_ready=False)
    state.finish_epoch({"accuracy": 0.98, "loss": 0.1}, monitor, is_last=True)
    assert state.best_epoch == 2


def test_the_epochs_of_the_head_leave_frozen_what_a_block_had_frozen():
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.norm = keras.layers.BatchNormalization(trainable=False)
            self.dense = keras.layers.Dense(2)

    with _frozen(keras.Sequential([block := Block()])):
        assert not block.dense.trainable
    assert (block.dense.trainable, block.norm.trainable) == (True, False)


def test_precision_is_mixed_only_where_the_device_has_it():
    assert precision.of_cpu("avx2 avx512f avx512_vnni") == "float32"
    assert precision.of_cpu("flags : avx512_bf16\n") == "mixed_bfloat16"
    by_capability = map(precision.of_gpu, [(6, 1), (7, 5), (8, 0)])
    assert list(by_capability) == ["float32", "mixed_float16", "mixed_bfloat16"]


@pytest.mark.parametrize(
    ("mirror", "turns", "width", "quarters"),
    [(True, False, 32, [0]), (True, True, 32, [0, 1, 2, 3]), (False, True, 48, [0, 2])],
)
def test_a_model_averages_the_embeddings_of_its_views(preset, mirror, turns, width, quarters):
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 32, width, 3))
    views = [np.rot90(pixels, n, (1, 2)) for n in quarters]
    views += [view[:, :, ::-1] for view in views if mirror]

    def embedder(*settings):
        chosen = training(f"model.backbone={preset}", f"image.size=[32, {width}]", *settings)
        features, _, _, grids = classifier.feature_extractor(chosen, NO_STATISTICS, ".")
        return keras.Model(features.input, [features.output, grids[0]])

    embeddings, grids = zip(*map(embedder(), views), strict=True)
    assert not np.allclose(*embeddings[:2], atol=1e-4)
    embedding, grid = embedder(f"model.mirror={mirror}", f"model.turns={turns}")(pixels)
    np.testing.assert_allclose(embedding, np.mean(embeddings, axis=0), atol=1e-4)
    np.testing.assert_allclose(grid, grids[0], atol=1e-4)


def test_the_brier_score_is_that_of_the_best_temperature():
    def brier(**args):
        metric = metrics.METRICS["brier"](2, **args)
        logits = tf.constant([[np.log(9), 0]] * 5, tf.float32)
        metric.update_state(tf.constant([0, 0, 0, 1, 1]), logits, tf.constant([1.0, 1, 1, 1, 0]))
        return float(metric.result())

    assert brier() == pytest.approx((3 * 0.02 + 1.62) / 4)
    assert brier(temperatures=[1, 2, 8]) == pytest.approx((3 * 0.125 + 1.125) / 4)


def test_an_epoch_may_be_the_last_by_its_number_or_by_early_stopping():
    rule = EarlyStopping(patience=3, from_epoch=1)
    assert not State(epoch=3, stopping=Patience(waited=1)).may_be_last(10, rule)
    assert State(epoch=3, stopping=Patience(waited=2)).may_be_last(10, rule)
    assert State(epoch=9).may_be_last(10, rule)


def test_training_starts_on_the_features_that_the_head_was_solved_for(job):
    own = job("train.precision=float32")
    start = own.plan()[0].start
    images = start.some_images()
    before = own.built.features(images).numpy()
    start.soften()
    for is_training in (False, True):  # Training normalises by the statistics of the batch.
        after = own.built.features(images, training=is_training)
        np.testing.assert_allclose(after, before, rtol=1e-2, atol=1e-3)


def test_the_head_is_solved_again_unless_that_would_ignore_a_loss_or_examples(job, monkeypatch):
    assert job().plan()[0].solves_again
    assert not job("train.loss.args.label_smoothing=0.1").plan()[0].solves_again
    monkeypatch.setattr("components.trainer.image_job.SAMPLE", 10)
    assert not job().plan()[0].solves_again


@pytest.mark.slow
def test_a_ruinous_rate_leaves_the_frozen_model_with_its_solved_head(job):
    wrecked = job("train.learning_rate=3", "train.precision=float32")
    before = wrecked.built.backbone.get_weights()
    state = (loop := wrecked.train()).state
    assert state.best_epoch == 0
    assert state.start["val_accuracy"] > 0.8 > state.history[0]["val_accuracy"]
    with loop.at_last_epoch():
        logits, targets, _ = wrecked.answers(wrecked.built)["label"]
    loss = keras.losses.categorical_crossentropy(targets, logits, from_logits=True).numpy().mean()
    assert loss == pytest.approx(state.history[-1]["val_loss"], rel=1e-3)
    np.testing.assert_equal(wrecked.built.backbone.get_weights(), before)
    assert np.abs(wrecked.built.dense["label"].kernel).max() > 0


@pytest.mark.slow
def test_fine_tuning_resumes_exactly_and_moves_only_the_last_blocks(job, monkeypatch):
    def last_weights(own):
        return own.train().checkpoints.newest().variables[: len(own.built.model.variables)]

    whole = job("model.train_blocks=1")
    before = whole.built.model.get_weights()
    after = last_weights(whole)
    names = (weight.path for weight in whole.built.model.weights)
    moved = {
        n.split("_")[0] for n, a, b in zip(names, before, after, strict=True) if (a != b).any()
    }
    assert moved == {"stack1", "logits/kernel", "logits/bias"}

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_report_epoch", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            job("model.train_blocks=1", workspace="broken").train()
    np.testing.assert_equal(last_weights(job("model.train_blocks=1", workspace="broken")), after)
