"""A model that passes or fails parts, through each way of using it. One run serves all tests."""

import base64
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import cropline
from components.core.images.geometry import whole
from components.core.inference.held_out import Example
from components.core.inference.served import request_for
from cropline.cli import wording
from cropline.exporting.formats import FORMATS
from tests.data_sets import FROZEN, encoded, shapes, write
from tests.server import serving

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
    assert rows.defect_score[:-1].tolist() == pytest.approx(judged.defect_score.tolist(), abs=0.05)

    request = request_for(result.version.card, [Example(p.read_bytes(), whole("")) for p in paths])
    good = result.version.card.heads[0].classes.index("green")
    for kind, export in FORMATS.items():
        outputs = export(result.model, f"{tmp_path}/model.{kind}", False, None).call(*request)
        assert np.asarray(outputs["passed"]).tolist() == wanted, kind
        decided = np.asarray(outputs["decision_index"]) == good
        assert not (decided & ~np.array(wanted)).any(), kind
        # In the good parts' standard deviations. Two resizings round some pixels differently.
        assert outputs["defect_score"] == pytest.approx(rows.defect_score.to_numpy(), abs=0.25)


def test_the_run_and_its_report_say_what_is_caught(result, judged):
    is_defect = judged.label != "green"
    caught, alarms = ~judged.passed[is_defect], ~judged.passed[~is_defect]
    wanted = [roc_auc_score(is_defect, judged.defect_score), caught.mean(), alarms.mean()]
    names = "auroc", "caught", "false_alarms"
    assert [result.metrics[name] for name in names] == pytest.approx(wanted)
    sentence = f"Catches {caught.sum()} of {len(caught)} defects, and fails {alarms.sum()} of "
    assert sentence in wording.verdict(result)[0]
    report = Path(result.report).read_text()
    assert report.index(sentence) < report.index("Defects caught against false alarms")
    missed = report.partition("<h3>Missed defects")[2].partition("<h")[0]
    assert missed.count('alt="A heat map"') == (~caught).sum() > 0


def test_evaluate_counts_a_class_that_the_model_lacks_as_a_defect(root, result, judged, tmp_path):
    for path in judged.path[judged.label == "green"]:
        write(tmp_path, {path: (root / "photos" / path).read_bytes()})
    good = cropline.evaluate(tmp_path, root / "workspace")
    assert good.metrics["false_alarms"] == result.metrics["false_alarms"]
    assert "Its catch rate is unmeasured." in Path(good.report).read_text()
    (tmp_path / "stain").mkdir()
    shutil.copy(root / "white.jpg", tmp_path / "stain")
    both = cropline.evaluate(tmp_path, root / "workspace")
    assert (both.metrics["caught"], both.unknown_classes) == (1, {"stain": 1})


@pytest.mark.long
def test_each_protocol_of_the_server_passes_alike_and_failed_parts_are_kept(root, judged, tmp_path):
    known = judged[judged.abstained.isna()].drop_duplicates("passed")
    images, wanted = [(root / "photos" / p).read_bytes() for p in known.path], known.passed.tolist()
    texts = [base64.b64encode(image).decode() for image in images]
    tensor = {"name": "image_bytes", "shape": [2], "datatype": "BYTES", "data": texts}
    with serving("--keep", tmp_path, cwd=root) as client:
        plain = client.post("/predict", files=[("image", image) for image in images]).json()
        instances = {"instances": [{"b64": text} for text in texts]}
        rows = client.post("/v1/models/cropline:predict", json=instances).json()["predictions"]
        reply = client.post("/v2/models/cropline/infer", json={"inputs": [tensor]}).json()
        assert 'cropline_parts_total{passed="false"} 3.0' in client.get("/metrics").text
    columns = {output["name"]: output["data"] for output in reply["outputs"]}
    assert [row["passed"] for row in plain] == [row["passed"] for row in rows] == wanted
    assert columns["passed"] == wanted
    assert columns["defect_score"] == pytest.approx(known.defect_score.tolist(), abs=0.25)
    [kept] = tmp_path.iterdir()
    assert (kept.name[:7], kept.read_bytes()) == ("failed-", images[wanted.index(False)])
