"""A transformer that is read at several depths, on strips that differ only at their ends."""

import keras
import keras_hub
import numpy as np
import pytest

import cropline
from components.core.artifacts.card import ModelCard
from tests.data_sets import COLOURS, encoded, texture, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("strips")
    keras.utils.set_random_seed(0)
    shapes = {"image_shape": (56, 56, 3), "position_embedding_shape": (56, 56, 3)}
    keras_hub.models.DINOV2Backbone(14, 2, 16, 2, 16, **shapes).save_to_preset(f"{root}/preset")
    for n in range(60):
        strip, label = texture(n, (480, 120)).convert("L").convert("RGB"), ("red", "blue")[n % 2]
        strip.paste(COLOURS[label], (450, 0, 480, 30))
        write(root / "strips", {f"{label}/{n}.png": encoded(strip, "PNG")})
    settings = [f"model.backbone={root}/preset", "image.size=112", "model.mirror=true"]
    result = cropline.run(cropline.load_recipe(root / "strips", settings), root / "workspace")
    assert (ModelCard.load(result.model).image.size, result.metrics["accuracy"]) == ((56, 224), 1)
    return root


@pytest.mark.parametrize("name", ["m.keras", "m.onnx", "m.tflite"])
def test_each_export_gives_the_models_answers(root, name):
    exported = cropline.export(root / name, root / "workspace")
    assert exported["metrics"] == pytest.approx(exported["original_metrics"], abs=0.01)


def test_the_heat_map_has_the_strips_shape_and_shows_its_end(root):
    from components.core.images.geometry import whole
    from components.core.inference import explaining, loading
    from components.core.inference.held_out import Example

    example = Example((root / "strips/red/0.png").read_bytes(), whole(""))
    [reasons] = explaining.explain(loading.load(f"{root}/workspace/serving/1"), None, [example])
    heat = np.array(reasons.heat)
    assert (heat.shape, heat.max(axis=0).argmax()) == ((4, 16), 15)
