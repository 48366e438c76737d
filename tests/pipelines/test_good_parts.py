"""A model of good parts alone, in MVTec AD's layout, and then with its first labelled defects."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import cropline
from components.core.artifacts.embeddings import unit_length
from components.core.errors import InputError
from components.core.images.geometry import whole
from components.core.inference import explaining, loading
from components.core.inference.held_out import Example
from components.example_gen import corrections
from cropline.cli import drift_wording
from cropline.review import preparing
from cropline.review.decisions import Answer
from pipelines.result import Observer
from pipelines.workspace import Workspace
from tests.data_sets import encoded, washer, write
from tests.fast_engine import assert_engines_agree

pytestmark = pytest.mark.slow

SETTINGS = ["model.backbone=small_cnn", "model.freeze=true", "image.size=32"]


def washers(folder, seeds, defect="", name="{}.png"):
    write(folder, {name.format(n): encoded(washer(n, defect), "PNG") for n in seeds})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("line")
    washers(root / "parts/train/good", range(100))
    washers(root / "parts/test/good", range(100, 130))
    washers(root / "parts/test/rust", range(130, 140), "rust")
    mask = encoded(Image.new("L", (96, 96)), "PNG")
    write(root / "parts/ground_truth/rust", {f"{n}_mask.png": mask for n in range(130, 140)})
    return root


def run(root, folder="parts", workspace="workspace"):
    return cropline.run(cropline.load_recipe(root / folder, SETTINGS), root / workspace)


@pytest.fixture(scope="module")
def result(root):
    return run(root)


def test_good_parts_alone_give_a_model_that_catches_defects(result):
    assert (result.blessed, result.evaluation.examples) == (True, 40)  # None counts as a copy.
    assert result.metrics["auroc"] > 0.95
    assert (result.metrics["caught"] >= 0.8, result.metrics["false_alarms"] <= 0.1) == (True, True)
    assert result.version.card.patch_score.log_odds == 0
    assert "costly" not in "".join(result.evaluation.warnings)


def test_the_fast_engine_scores_patches_as_the_saved_model_does(result):
    photos = [encoded(washer(200, defect), "PNG") for defect in ("", "rust")]
    assert_engines_agree(result.model, photos, tolerance=0.01)


def test_the_heat_lies_on_the_side_of_the_defect(result):
    pictures = [washer(n, "rust") for n in range(200, 208)]
    examples = [Example(encoded(picture, "PNG"), whole("")) for picture in pictures]
    maps = explaining.reasons_of(loading.shared(result.model), examples)["heat"]
    cosines = []
    for heat, pixels in zip(maps, map(np.asarray, pictures), strict=True):
        rust = np.argwhere(pixels[..., 0] > pixels[..., 2].astype(int) + 99).mean(axis=0) / 96
        hottest = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / heat.shape
        first, second = unit_length(np.stack([hottest, rust]) - 0.5)
        cosines.append(first @ second)
    assert np.median(cosines) > 0.8  # Its map is 4 x 4, which shows little more than a direction.


def test_evaluate_finds_no_drift_in_a_flat_folder_of_good_parts(root, result, tmp_path):
    washers(tmp_path, range(200, 240))
    write(tmp_path, {"empty.png": b""})
    shutil.copy(root / "parts/train/good/1.png", tmp_path)
    said = cropline.evaluate(tmp_path, root / "workspace").as_json()
    assert (said["drifted"], said["examples"], said["seen"]) == (False, 40, 1)
    assert (said["estimated_accuracy"], said["class_shares"]) == (None, {"good": 1, "rust": 0})
    abstained = said["held_out"]["unknown"] + said["held_out"]["unsure"]
    assert abstained == pytest.approx(1 - result.metrics["answered"])
    assert "empty.png is empty" in "".join(said["warnings"])


def test_evaluate_names_a_blurred_lens_with_or_without_the_versions_record(root, result, tmp_path):
    blurred = (washer(n).filter(ImageFilter.GaussianBlur(4)) for n in range(200, 240))
    write(tmp_path, {f"new/<b>{n}.png": encoded(own, "PNG") for n, own in enumerate(blurred)})
    found = cropline.evaluate(tmp_path / "new", root / "workspace")
    verdict, cause, *_ = drift_wording.lines(found)
    assert (verdict[:13], cause[:35]) == ("Drifted:  Yes", "Cause:    The photos are less sharp")
    report = Path(found.report).read_text()
    assert (report.count('alt="A new photo"'), report.count("&lt;b&gt;")) == (18, 18)

    cropline.export(exported := tmp_path / "exported", root / "workspace")
    assert not list(exported.rglob("held_out.parquet"))
    again = cropline.evaluate(tmp_path / "new", root / "workspace", model=exported)
    assert (again.drifted, again.drift.looks) == (True, found.drift.looks)
    with pytest.raises(InputError, match="give the --workspace that it came from"):
        cropline.evaluate(tmp_path / "new", tmp_path, model=exported, report=tmp_path / "a.html")


@pytest.mark.long
def test_failed_parts_are_labelled_and_the_next_model_uses_them_too(tmp_path, caplog):
    caplog.set_level("INFO", "cropline")
    washers(tmp_path / "parts/good", range(120))
    first = run(tmp_path)
    assert first.blessed
    assert any("catch rate is unmeasured" in check.statement for check in first.evaluation.checks)

    washers(tmp_path / "kept", range(200, 208), "scratch", "failed-{}.png")
    recipe = cropline.load_recipe(tmp_path / "parts", SETTINGS)
    workspace = Workspace(str(tmp_path / "workspace"))
    session = preparing.prepare(recipe, workspace, str(tmp_path / "kept"), Observer())
    assert [question.suggested for question in session.questions.values()] == [None] * 8
    itself = preparing.prepare(recipe, workspace, str(tmp_path / "parts"), Observer())
    assert len(itself.questions) == 120
    answers = [Answer(id=key, decision="relabel", label="scratch") for key in session.questions]
    assert not session.decisions.save(answers)
    assert len(corrections.load(session.decisions.table)) == 8

    second = run(tmp_path)
    assert (second.version.number, second.version.card.patch_score.log_odds > 0) == (2, True)
    assert "Reusing the embeddings of 128 images" in caplog.text
    assert "doesn't give the answers" not in caplog.text
    washers(tmp_path / "rust", range(300, 310), "rust")
    rows = cropline.load(second.model).predict(sorted((tmp_path / "rust").iterdir()))
    assert sum(row["passed"] for row in rows) <= 2

    washers(tmp_path / "kept", range(300, 305), name="failed-{}.png")
    session = preparing.prepare(recipe, workspace, str(tmp_path / "kept"), Observer())
    assert {question.section for question in session.questions.values()} == {"Not sure"}
