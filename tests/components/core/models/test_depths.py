import json

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

from components.core.artifacts.embeddings import FeatureGroup, own_width
from components.core.artifacts.transformed import NO_STATISTICS
from components.core.models import classifier, depths, internals
from components.core.recipe import load_recipe

hub = keras_hub.models
SHAPE = (64, 64, 3)
NETWORKS = {
    "dinov2": lambda: hub.DINOV2Backbone(
        16, 8, 8, 2, 16, num_register_tokens=2, image_shape=SHAPE, position_embedding_shape=SHAPE
    ),
    "dinov3": lambda: hub.DINOV3Backbone(16, 4, 8, 2, 16, image_shape=SHAPE),
    "vit": lambda: hub.ViTBackbone(SHAPE, 16, 4, 2, 8, 16),
    "deit": lambda: hub.DeiTBackbone(SHAPE, 16, 4, 2, 8, 16),
    "resnet": lambda: hub.ResNetBackbone(
        [64], [3], [64, 8, 8, 8], [1, 1, 1, 1], [1, 2, 2, 2], "basic_block"
    ),
}


@pytest.fixture(scope="module", params=NETWORKS)
def saved(request, tmp_path_factory):
    """A network's name, the network, and a folder that has it as `preset`."""
    folder, network = tmp_path_factory.mktemp(request.param), NETWORKS[request.param]()
    network.save_to_preset(f"{folder}/preset")
    return request.param, network, folder


def extractor(folder, *settings):
    training = load_recipe("x", ["model.backbone=preset", *settings]).training
    return classifier.feature_extractor(training, NO_STATISTICS, str(folder))


def test_four_depths_follow_the_backbones_own_embedding(saved):
    name, original, folder = saved
    built = extractor(folder, "image.size=64", "model.normalize=none")
    pixels = np.random.default_rng(0).uniform(0, 1, (2, *SHAPE)).astype("float32")
    scaled = built.features.get_layer("normalize")(pixels)
    given = dict.fromkeys(original.input, scaled) if isinstance(original.input, dict) else scaled
    last = original(given).numpy()
    own = last.mean(axis=(1, 2)) if last.ndim == 4 else last[:, 0]
    own = np.hstack([own, last[:, -16:].mean(axis=1)]) if name.startswith("dino") else own
    embedding = built.features(pixels).numpy()
    np.testing.assert_allclose(embedding[:, : own_width(built.groups)], own, atol=1e-4)
    assert {group.depth for group in built.groups} == {0, 1, 2, 3} == set(built.grids)
    assert embedding.shape[1] == sum(group.width for group in built.groups)
    sides = [grid.shape[1] for grid in built.grids.values()]
    assert sides == ([2, 4, 8, 16] if name == "resnet" else [4] * 4)


def test_keras_builds_a_long_network_again_from_its_config(saved):
    features = extractor(saved[2], "image.size=[64, 128]").features
    config = json.dumps(keras.saving.serialize_keras_object(features))
    again = keras.saving.deserialize_keras_object(json.loads(config))
    internals.mend_configs(again)
    again.set_weights(features.get_weights())
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 64, 128, 3)).astype("float32")
    np.testing.assert_allclose(again(pixels), features(pixels), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "number"),
    [
        ([], 4),
        (["model.freeze=false"], 4),
        (["model.depths=1"], 1),
        (["model.embeddings=none"], 1),
        (["model.weights=random"], 1),
        (["model.backbone=small_cnn"], 1),
    ],
)
def test_only_a_solved_head_on_trained_blocks_reads_several_depths(settings, number):
    recipe = load_recipe("x", settings)
    assert recipe.training.depths == number
    if recipe.training.uses_embeddings:
        assert recipe.embedding.training.depths == number


@pytest.mark.parametrize(("tokens", "grid"), [(254, (11, 23)), (253, (11, 23)), (300, None)])
def test_your_own_transformers_tokens_are_laid_out_in_the_images_shape(tokens, grid):
    depth = depths.depth_of(keras.Input((tokens, 4)), (154, 322))
    assert (depth.grid is not None and depth.grid.shape[1:3]) == (grid or False)


@pytest.mark.parametrize(("pool", "sign"), [("mean", 1), ("max", 1), ("min", -1), ("deviation", 1)])
def test_the_heat_map_shows_the_one_patch_that_a_pool_responds_to(pool, sign):
    grid = np.random.default_rng(0).normal(0, 0.1, (1, 3, 5, 2)).astype("float32")
    grid[0, 2, 4, 0], grid[0, 0, 0, 1] = 3 * sign, 9
    groups = [FeatureGroup(pool="token", width=2), FeatureGroup(pool=pool, width=2)]
    [heat] = depths.heat({0: tf.constant(grid)}, groups, tf.constant([[0, 5.0, sign, 0]])).numpy()
    assert np.unravel_index(heat.argmax(), heat.shape) == (2, 4)
