"""A model that passes or fails parts, through each way of using it. One run serves all tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cropline
from components.core.images.geometry import whole
from components.core.inference.held_out import Example
from components.core.inference.served import request_for
from cropline.exporting.formats import FORMATS
from tests.data_sets import FROZEN, encoded, shapes, write

pytestmark = pytest.mark.slow

SETTINGS = [*FROZEN, "data.split={train: 0.6, val: 0.1, test: 0.3}", "decision.good=green"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Green parts are good. A few are labelled red, which no model can catch."""
    root = tmp_path_factory.mktemp("parts")
    shapes(root / "photos", per_class=60)
    for n in range(0, 60, 5):
        (root / f"photos/green/{n}.jpg").rename(root / f"photos/red/green{n}.jpg")
    write(root, {"white.jpg": encoded(Image.new("RGB", (64, 56), "white"))})
    return root


@pytest.fixture(scope="module")
def result(root):
    recipe = cropline.load_recipe(root / "photos", [*SETTINGS, "decision.max_false_alarms=0.2"])
    return cropline.run(recipe, root / "workspace")


@pytest.fixture(scope="module")
def judged(result):
    return pd.read_parquet(Path(result.report).with_name("predictions.parquet"))


def test_predict_and_each_export_pass_what_the_gate_passed(root, result, judged, tmp_path):
    paths = [*(root / "photos" / path for path in judged.path), root / "white.jpg"]
    wanted = [*judged.passed, False]
    rows = pd.DataFrame(cropline.load(result.model).predict(paths))
    assert (rows.passed.tolist(), set(judged.passed)) == (wanted, {True, False})
    assert rows.abstained.iloc[-1] == "unknown"
    green = np.stack(judged.probabilities)[:, result.version.card.heads[0].classes.index("green")]
    assert rows.defect_score[:-1].tolist() == pytest.approx(1 - green, abs=1e-4)

    request = request_for(result.version.card, [Example(p.read_bytes(), whole("")) for p in paths])
    for kind, export in FORMATS.items():
        outputs = export(result.model, f"{tmp_path}/model.{kind}", False).call(*request)
        assert np.asarray(outputs["passed"]).tolist() == wanted, kind
        assert outputs["defect_score"] == pytest.approx(rows.defect_score.to_numpy(), abs=0.02)
