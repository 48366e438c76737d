import numpy as np
import pytest
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.images.rendering import Rendering
from components.core.recipe import load_recipe
from cropline import evaluating
from cropline.prediction import Request, reader_for
from pipelines.workspace import Workspace
from tests.components.example_gen.test_pixels import STACKS, bands
from tests.data_sets import encoded, photos, plain_head, write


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


@pytest.mark.parametrize("chosen", [(), (1, 2, 3)])
def test_evaluate_scores_only_the_stacks_of_bands_that_predict_takes(tmp_path, chosen):
    card = ModelCard(heads=[plain_head(["a", "b"])], rendering=Rendering(bands=chosen))
    card.save(model := str(tmp_path / "model"))
    stacks = {f"b/{n}.tif": form(bands(n, 13)) for n, form in enumerate(STACKS.values())}
    root = write(photos(tmp_path / "new", "a/1.jpg"), stacks)
    recipe, workspace = load_recipe(root), Workspace(tmp_path / "work")
    manifest, _ = evaluating._ingest(recipe, workspace, model, str(tmp_path / "examples"))
    inputs = reader_for(card, Request([str(root)])).inputs()
    refused = {own.about["path"]: own.error for own in inputs if own.error}
    rows = manifest.rows("quarantined", ["path", "reason"])
    assert {f"{root}/{row['path']}": row["reason"] for row in rows} == refused
    assert bool(refused) != bool(chosen)
    assert manifest.split_sizes == {"test": 1 + len(stacks) - len(refused)}
