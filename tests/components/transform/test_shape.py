import numpy as np
import pytest

from components.core.artifacts.transformed import Transformed
from components.core.recipe import load_recipe
from components.transform import shape
from tests.data_sets import encoded, prepare, stored, texture, voc_xml, write


@pytest.mark.parametrize(
    ("sizes", "settings", "size"),
    [
        ([(300, 400), (200, 300)], [], (224, 224)),
        ([(1080, 1920)], [], (154, 322)),
        ([(1920, 96)], [], (602, 84)),
        ([(100, 400), (400, 100)], [], (224, 224)),
        ([(100, 400)] * 4 + [(400, 100)], [], (112, 448)),
        ([(100, 400)], ["image.size=128"], (64, 256)),
        ([(100, 400)], ["image.size=32"], (32, 32)),
        ([(100, 400)], ["image.size=[100, 120]"], (100, 120)),
        ([(100, 400)], ["image.fit_shape=false"], (224, 224)),
        ([(100, 400)], ["image.eval_crop=resize_crop_32"], (224, 224)),
    ],
)
def test_the_input_takes_the_shape_that_most_examples_have(sizes, settings, size):
    recipe = load_recipe("x", settings)
    aspect = shape.aspect(np.array(sizes * 10, float), recipe.cutting.longest_aspect)
    assert recipe.image.at_aspect(aspect).size == size


def test_boxes_give_the_shape_and_are_stored_for_it(tmp_path):
    for n in range(8):
        xml = voc_xml(("ab"[n % 2], 1, 1, 800, 200), size=(800, 800))
        write(tmp_path / "x", {f"{n}.jpg": encoded(texture(n, (800, 800))), f"{n}.xml": xml})
    data = Transformed.load(folder := prepare(tmp_path / "x", tmp_path))
    assert data.model_card(load_recipe("x").image).image.size == (112, 448)
    assert data.usual_size == (200, 800)
    assert {pixels.shape for _, _, pixels in stored(folder)} == {(128, 512, 3)}
