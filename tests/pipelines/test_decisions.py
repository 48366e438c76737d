"""A model that can abstain, through each way of using it. One run serves all the tests."""

import csv
import io
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import cropline as api
from components.core.images.geometry import whole
from components.core.recipe import load_recipe
from components.core.recipe.loading import as_yaml
from cropline import evaluating, exporting
from pipelines.workspace import Workspace
from tests.command import cropline, sets
from tests.data_sets import COLOURS, FROZEN, QUICK, encoded, shapes, write
from tests.fast_engine import preprocessing_in_graph
from tests.record_sets import houses, write_records

pytestmark = pytest.mark.slow

SETTINGS = [
    "data.format=csv",  # The table disagrees with the folders.
    *FROZEN,
    "data.split={train: 0.6, val: 0.1, test: 0.3}",
    "data.slices=[camera]",
    "decision.accuracy=0.9",
    "decision.min_recall={green: 0.99}",
]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The camera `old` has a third of its labels wrong."""
    root = tmp_path_factory.mktemp("decisions")
    shapes(root / "photos", per_class=60)
    rows = []
    for name, n in itertools.product(COLOURS, range(60)):
        camera = "new" if n % 3 else "old"
        label = "blue" if (name, camera) == ("red", "old") else name
        rows.append(f"{name}/{n}.jpg,{label},{camera},{n}")
    write(root, {"photos/t.csv": "\n".join(["path,label,Camera,score", *rows])})
    write(root, {"odd/white.jpg": encoded(Image.new("RGB", (64, 56), "white"))})
    return root, api.run(load_recipe(root / "photos", SETTINGS), root / "workspace")


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


def table_of(result):
    return pd.read_parquet(Path(result.report).with_name("predictions.parquet"))


def test_a_run_gives_its_targets_slices_and_reasons(first):
    _, result = first
    rows, evaluation = table_of(result), result.evaluation
    assert result.version.card.decisions.fitted_on == ["train", "val"]
    assert [(own.value, own.metrics["accuracy"]) for own in evaluation.slices] == [
        (name, (own.label == own.predicted).mean())
        for name, own in rows.groupby("camera", sort=True)
    ][::-1]
    assert rows.source_score.tolist() == [Path(path).stem for path in rows.path]
    assert "can't support a target of 0.99 for the recall of green" in " ".join(evaluation.warnings)
    report = Path(result.report).read_text()
    parts = "What the targets cost", "By slice", "What spoke for the", "trained on as"
    assert all(part in report for part in parts)


def test_every_way_of_serving_decides_as_the_gate_did(first, tmp_path):
    root, result = first
    rows, workspace = table_of(result), Workspace(root / "workspace")
    paths = [*(root / "photos" / path for path in rows.path), root / "odd/white.jpg"]
    wanted = [*rows.decision.fillna(""), ""]
    predicted = api.predict(paths, workspace.folder)
    assert [row["decision"] or "" for row in predicted] == wanted
    assert {row["abstained"] for row in predicted} == {None, "unsure", "unknown"}
    assert (predicted[-1]["abstained"], predicted[-1]["label"] in COLOURS) == ("unknown", True)

    images = [path.read_bytes() for path in paths]
    model = tf.saved_model.load(result.model)
    served = model.signatures["serving_default"](image_bytes=tf.constant(images))
    assert served["decision"].numpy().astype(str).tolist() == wanted
    assert served["abstained"].numpy().astype(str).tolist() == [
        r["abstained"] or "" for r in predicted
    ]

    pixels = preprocessing_in_graph(result.version.card)(images, [whole("")] * len(images))
    for name in ("m.keras", "m.tflite"):
        exporting.export(workspace, exporting.ExportRequest.of(None, f"{tmp_path}/{name}"))
    network, lite = (
        keras.saving.load_model(tmp_path / "m.keras"),
        Interpreter(f"{tmp_path}/m.tflite"),
    )
    assert lite.get_output_details()[0]["shape"][-1] == 3  # The probabilities stay output 0.
    assert network(pixels).numpy() == pytest.approx(served["probabilities"].numpy(), abs=1e-4)
    for outputs in (
        network.get_layer("decisions")(pixels),
        lite.get_signature_runner()(pixels=pixels),
    ):
        assert np.array_equal(outputs["decision_index"], served["decision_index"])


def test_answering_imports_neither_tfx_nor_tensorflow(first, tmp_path):
    root, result = first
    api.export(tmp_path / "m.onnx", root / "workspace")
    program = (
        "import sys, cropline; [row] = cropline.load(sys.argv[1]).predict(sys.argv[2]);"
        "print(row['label'], sorted({'tfx', 'tensorflow'} & sys.modules.keys()))"
    )
    for model in (result.model, tmp_path / "m.onnx"):
        words = sys.executable, "-c", program, model, root / "photos/green/1.jpg"
        assert subprocess.check_output(words, text=True) == "green []\n"


def test_predict_says_why(first, tmp_path):
    done = cropline(
        "predict", "odd", "photos/red/1.jpg", "--explain", tmp_path, "--json", cwd=first[0]
    )
    assert {Path(near["path"]).parent.name for near in done.json[1]["nearest"]} == {"red"}
    assert Image.open(done.json[1]["heat_map"]).size == (224, 224)
    page = (tmp_path / "index.html").read_text()
    assert (page.count('alt="A training example"'), "unknown: unlike" in page) == (6, True)
    [row] = csv.DictReader(io.StringIO(cropline("predict", "odd", "--csv", cwd=first[0]).stdout))
    assert (row["decision"], row["abstained"]) == ("", "unknown")


def test_evaluate_gives_the_gates_figures_and_leaves_out_what_it_cannot_judge(first, root):
    _, result = first
    for row in table_of(result).itertuples():
        write(
            root, {f"test/{row.label}/{row.example}.jpg": (root / "photos" / row.path).read_bytes()}
        )
    shutil.copytree(root / "odd", root / "test/white")
    done = cropline("evaluate", "test", "--json", cwd=root)
    assert done.json["metrics"] == pytest.approx(result.metrics, abs=1e-4)
    assert done.json["by_class"] == result.as_json()["evaluation"]["outputs"]["label"]["per_class"]
    assert (done.json["seen"], done.json["unknown_classes"]) == (0, {"white": 1})
    assert "<h1>Scored on" in Path(done.json["report"]).read_text()

    workspace, sizes = Workspace(root / "workspace"), result.transformed.examples
    recipe = load_recipe(root / "photos", ["data.format=csv", r"data.slices=(?P<colour>\w+)/"])
    whole_set = evaluating.evaluate(recipe, workspace, workspace.model(1))
    assert (whole_set.seen, whole_set.evaluation.examples) == (sizes["train"], 180 - sizes["train"])
    assert whole_set.evaluation.slices[0].title == "colour red"

    exporting.export(workspace, exporting.ExportRequest.of(None, f"{root}/copy"))
    assert not list(root.glob("copy/assets.extra/*.parquet"))
    copy = evaluating.evaluate(recipe, workspace, f"{root}/copy")
    assert (copy.seen, copy.evaluation.examples) == (None, 180)
    assert "no list of what it was trained on" in " ".join(copy.evaluation.warnings)


def test_the_gate_refuses_a_bad_slice_and_a_lower_score_and_no_push_only_judges(root):
    def run(*words, **options):
        return cropline("run", "photos", *sets(*SETTINGS), *words, cwd=root, **options).stderr

    refused = run(*sets("gate.min_slice={accuracy: 0.9}"), status=3)
    assert "gate.min_slice.accuracy (0.9) for camera old" in refused
    weaker = sets("train.class_weights={blue: 1.8}")
    assert "gate.must_improve refuses" in run(*weaker, status=3)
    weaker += sets("gate.must_improve=false")
    judged = run(*weaker, "--no-push")
    assert "is worse, within chance" in judged
    assert "not pushed, as asked; workspace/serving/1 stays in service" in judged
    assert "Pushed as version 2" in run(*weaker)
    cropline("rollback", cwd=root)
    listed = cropline("runs", cwd=root).stdout
    assert "blessed, and not published" in listed
    assert listed.endswith("in service, as version 3, by a rollback to version 1\n")


def test_a_whole_network_knows_unknown_by_its_own_features_and_new_targets_train_nothing(
    root, caplog
):
    shapes(root / "plain", per_class=40)
    result = api.run(load_recipe(root / "plain", QUICK), root / "other")
    assert result.version.card.decisions.fitted_on == ["a part of train that was set aside"]
    answers = api.predict([root / "odd/white.jpg", root / "plain/red/1.jpg"], root / "other")
    assert [answer["decision"] for answer in answers] == [None, "red"]
    caplog.set_level("INFO", "cropline")
    recipe = load_recipe(root / "plain", [*QUICK, "decision.unknown=null"])
    assert "unknown: null" in as_yaml(recipe)
    api.run(recipe, root / "other")
    assert "This training had finished" in caplog.text
    assert api.predict(root / "odd", root / "other")[0]["abstained"] is None


def test_records_have_targets_slices_and_groups_and_can_be_evaluated(tmp_path):
    write_records(tmp_path / "data/houses.tfrecord", houses(400))
    settings = ["outputs.kind=classification", "data.exclude=[id]", "data.slices=[town]"]
    settings += ["train.epochs=3", "decision.accuracy=0.9", "data.group=id"]
    result = api.run(
        recipe := load_recipe(tmp_path / "data", settings), tmp_path / "w", until="evaluator"
    )
    rows = table_of(result)
    assert (rows.group == rows.id).all()
    assert {own.value for own in result.evaluation.slices} == set(rows.town)
    [target], answered = result.evaluation.outputs["kind"].decisions.targets, rows.decision.notna()
    assert target.value == pytest.approx((rows.decision == rows.label)[answered].mean())
    assert 0 < target.examples <= (400 - len(rows)) / 6  # Those of train that fitted the rule.
    model = f"{result.output('trainer', 'model')}/Format-Serving"
    again = evaluating.evaluate(load_recipe(recipe.data.path), Workspace(tmp_path / "w"), model)
    assert again.metrics == pytest.approx(result.metrics)
    assert again.seen == 400 - len(rows)
