"""One whole run of `model.small`, whose teacher is a tiny network."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import cropline
from components.core.artifacts import unlabelled
from components.core.artifacts.card import extra
from components.core.artifacts.summary import TrainingSummary
from components.core.recipe.training import SMALL
from components.core.registry import seen
from components.trainer import waiting
from tests.data_sets import FROZEN, encoded, prepare, shapes, write

pytestmark = pytest.mark.slow
SETTINGS = [*FROZEN, "image.size=64", "model.small=true"]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    photos = root / "photos"
    shapes(photos / "train")
    shapes(photos / "val", 8, first=25)
    shapes(root / "new", 4, first=40)
    extras = {f"new-{n}.jpg": path.read_bytes() for n, path in enumerate(root.glob("new/*/*"))}
    held_out = photos / "val/red/25.jpg"
    extras["copy.jpg"] = held_out.read_bytes()
    extras["copy-mirrored.jpg"] = encoded(ImageOps.mirror(Image.open(held_out)))
    write(photos / "train/unlabelled", extras | {"broken.jpg": b"no image"})
    recipe = cropline.load_recipe(photos, SETTINGS)
    return root, cropline.run(recipe, root / "workspace")


def test_the_small_model_is_published_and_set_beside_its_teacher(taught):
    root, result = taught
    scores = result.evaluation.beside_teacher
    assert min(scores.teacher["accuracy"], scores.student["accuracy"]) > 0.9
    assert scores.student["accuracy"] == result.evaluation.metrics["accuracy"]
    report = Path(result.report).read_text()
    assert "Beside its teacher" in report
    assert SMALL in report
    model = cropline.load(root / "workspace")
    assert model.served.engine == "litert-float32"
    assert model.served.card.knows_unknown
    reported = pd.read_parquet(Path(result.report).with_name("predictions.parquet"))
    assert len(reported) == result.evaluation.examples + result.evaluation.leaked == 24


def test_unlabelled_images_teach_it_unless_they_are_copies_of_held_out_ones(taught):
    _, result = taught
    offered = {image.path: image.digest for image in unlabelled.read(result.outputs["examples"])}
    has_taught = np.isin(seen.hashes(offered.values()), seen.load_trained_on(extra(result.model)))
    names = [Path(path).name for path in np.array(list(offered))[has_taught]]
    assert len(offered) == 14
    assert {name.partition("-")[0] for name in names} == {"new"}
    teaching = TrainingSummary.load(result.outputs["model_run"]).teaching
    assert (teaching.unlabelled, teaching.passed_over) == (len(names), 14 - len(names))
    assert teaching.views == 4 * (75 + len(names))


def test_an_image_that_taught_it_counts_as_new_once_it_has_a_label(taught, tmp_path):
    root, result = taught
    photos = shutil.copytree(root / "photos", tmp_path / "photos")
    for path in photos.glob("train/unlabelled/new-*"):
        path.rename(photos / "train/red" / path.name)
    examples = prepare(photos, tmp_path, *SETTINGS)
    recipe = cropline.load_recipe(photos, [*SETTINGS, "retrain.min_new_examples=13"])
    reason = waiting.reason(result.workspace.pinned(recipe), examples, result.workspace.serving)
    assert "12 new training images" in reason


@pytest.mark.long
@pytest.mark.parametrize("ending", ["tflite", "onnx"])
def test_its_calibrated_export_is_small_and_keeps_its_answers(taught, tmp_path, ending):
    result = cropline.export(tmp_path / f"m.{ending}", taught[0] / "workspace", quantize=True)
    assert result["bytes"] < 7e6  # In float it has 8.5 MB, of which 4.7 tell unknown images.
    assert result["metrics"]["accuracy"] >= result["original_metrics"]["accuracy"] > 0.9
