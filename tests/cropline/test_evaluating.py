import numpy as np
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.recipe import load_recipe
from cropline import evaluating
from pipelines.workspace import Workspace
from tests.data_sets import encoded, plain_head, write


def test_evaluate_names_the_photos_that_the_models_bit_depth_clips(tmp_path):
    card = ModelCard(heads=[plain_head(["a", "b"])], bit_depth=10)
    card.save(model := str(tmp_path / "model"))
    for name, peak in (("a/1.png", 1000), ("b/2.png", 40_000)):
        values = np.linspace(0, peak, 48 * 64).reshape(48, 64).astype(np.uint16)
        write(tmp_path / "new", {name: encoded(Image.fromarray(values), "PNG")})
    recipe, workspace = load_recipe(tmp_path / "new"), Workspace(tmp_path / "work")
    manifest, _ = evaluating._ingest(recipe, workspace, model, str(tmp_path / "examples"))
    assert evaluating._remarks(manifest, {}, True, card) == [
        "data.bit_depth is 10, which clips 1 image to white. b/2.png"
    ]
