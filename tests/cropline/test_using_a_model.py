"""Predicting, exporting and the Python interface, on one real run on boxes and one on photos."""

import csv
import io
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import cropline as api
from components.trainer.jobs import open_job
from components.trainer.loop.feed import WorkerShard
from tests.command import cropline
from tests.data_sets import COLOURS, QUICK, encoded, exif, texture, voc_xml, write

pytestmark = pytest.mark.slow

NAMES = {"red": "=1+1", "green": "green", "blue": "blau, süß"}


def scene(number):
    picture = texture(number, (120, 40)).convert("L").convert("RGB")
    objects = []
    for place, name in enumerate(np.roll(list(COLOURS), number)):
        picture.paste(COLOURS[name], box := (40 * place + 4, 4, 40 * place + 36, 30))
        objects.append((NAMES[name], box[0] + 1, box[1] + 1, box[2], 36))  # VOC counts from 1.
    return {f"{number}.jpg": encoded(picture), f"{number}.xml": voc_xml(*objects, size=(120, 40))}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    for number in range(30):
        write(root / "scenes", scene(number))
    assert api.run(api.load_recipe(root / "scenes", QUICK), root / "workspace").blessed
    return root


def test_predict_takes_boxes_and_gives_the_top_classes(root):
    found = api.predict(root / "scenes/0.xml", root / "workspace", top=2)
    assert [row["label"] for row in found] == list(NAMES.values())
    assert found[0]["box"] == pytest.approx(
        {"xmin": 4 / 120, "ymin": 0.1, "xmax": 0.3, "ymax": 0.9}
    )
    assert [len(row["top"]) for row in found] == [2, 2, 2]
    assert len(api.predict(root / "scenes", root / "workspace")) == 90


def test_evaluate_without_labels_counts_the_boxes_of_a_photo_as_one_scene(root, tmp_path):
    for number in range(100, 110):
        write(tmp_path, scene(number))
    said = cropline("evaluate", tmp_path, "--no-labels", "--json", cwd=root).json
    assert (said["drifted"], said["examples"], said["scenes"] <= 10) == (False, 30, True)
    assert said["class_shares"] == pytest.approx(dict.fromkeys(NAMES.values(), 1 / 3))
    assert (said["estimated_accuracy"] > 0.9, said["estimate_trusted"]) == (True, False)


def test_predict_warns_where_a_model_of_boxes_gets_none(root, tmp_path):
    alone = shutil.copy(root / "scenes/1.jpg", tmp_path)
    assert "there are no boxes for 1 image" in cropline("predict", alone, cwd=root).stderr
    done = cropline("predict", alone, "--boxes", "scenes/1.xml", cwd=root)
    assert (done.stderr, len(done.stdout.splitlines())) == ("", 3)


def test_a_spreadsheet_takes_names_in_the_csv_as_text(root, tmp_path):
    write(tmp_path, {"@x.jpg": scene(0)["0.jpg"], "@x.xml": scene(0)["0.xml"], "+bad.jpg": b""})
    arguments = "predict", "@x.jpg", "+bad.jpg", "--csv", "--workspace", root / "workspace"
    rows = list(csv.DictReader(io.StringIO(cropline(*arguments, cwd=tmp_path, status=2).stdout)))
    assert [(row["path"], row["label"], row["error"]) for row in rows] == [
        ("'@x.jpg", "'=1+1", ""),
        ("'@x.jpg", "green", ""),
        ("'@x.jpg", "blau, süß", ""),
        ("'+bad.jpg", "", "is empty"),
    ]


def by_tflite(path, pixels):
    return tf.lite.Interpreter(path).get_signature_runner()(pixels=pixels)["probabilities"]


@pytest.mark.parametrize(
    ("arguments", "use"),
    [
        (
            ["-o", "m"],
            lambda path, x: tf.saved_model.load(path).signatures["pixels"](pixels=x)[
                "probabilities"
            ],
        ),
        (["-o", "m.keras"], lambda path, x: keras.saving.load_model(path)(x)),
        (["-o", "m", "--format", "tflite"], by_tflite),
        (["-o", "m.tflite", "--quantize"], by_tflite),
    ],
)
def test_an_exported_file_scores_as_the_original_and_works_from_its_notes(
    root, tmp_path, arguments, use
):
    command = "export", *arguments, "--workspace", root / "workspace", "--json"
    found = cropline(*command, cwd=tmp_path).json
    # Of val's four scenes, one passes for a copy of a training scene, as at the gate.
    assert (found["examples"], found["metrics"]["accuracy"]) == (9, 1)
    assert found["metrics"] == pytest.approx(found["original_metrics"], abs=0.01)
    assert ("float32 [batch, 32, 32, 3]" in Path(found["files"][1]).read_text()) == (
        arguments == ["-o", "m.keras"]
    )
    green = Image.open(root / "scenes/0.jpg").crop((44, 4, 76, 36))
    answer = np.asarray(use(found["files"][0], np.asarray(green, np.float32)[np.newaxis]))
    assert (
        Path(found["files"][0] + ".labels.txt").read_text().splitlines()[answer.argmax()] == "green"
    )
    assert not list(tmp_path.rglob("*.parquet"))
    assert "exists already" in cropline(*command, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("command", "page"),
    [
        (["evaluate", "{root}/scenes", "-o", "notes.html"], "notes.html"),
        (["predict", "{root}/scenes/0.xml", "--explain", "site"], "site/index.html"),
        (["report", "-o", "notes.html"], "notes.html"),
    ],
)
def test_a_page_replaces_an_earlier_one_and_never_the_users(root, tmp_path, command, page):
    words = [*(word.format(root=root) for word in command), "--workspace", root / "workspace"]
    for _ in range(2):
        cropline(*words, cwd=tmp_path)
    write(tmp_path, {page: "<p>Mine"})
    assert f"{page} exists" in cropline(*words, cwd=tmp_path, status=2).stderr
    assert (tmp_path / page).read_text() == "<p>Mine"


def test_prune_leaves_the_users_files_in_a_workspace(root, tmp_path):
    workspace = shutil.copytree(root / "workspace", tmp_path / "workspace")
    [checkpoints] = (workspace / "checkpoints").iterdir()
    model = next((workspace / "pipeline/trainer/model").iterdir())
    for name in ("0" * 16, "1" * 16):
        shutil.copytree(checkpoints, workspace / "checkpoints" / name)
    for name in ("900", "901"):
        shutil.copytree(model, model.with_name(name))
    logs = [f"logs/20260101-0000{n:02}-run-1.log" for n in range(30)]
    theirs = [
        f"{folder}/q{n}.html" for folder in ("reports", "logs", "outcomes") for n in range(25)
    ]
    theirs += ["checkpoints/paper/exported", "embeddings/words/0.tfrecord", "serving/0/a.pb"]
    theirs += ["pipeline/trainer/src/main.py", "pipeline/trainer/model/77/notes.txt"]
    theirs += [f"checkpoints/{'1' * 16}/best.h5", "pipeline/trainer/model/901/notes.txt"]
    write(workspace, dict.fromkeys(theirs + logs, "{}"))

    removed = cropline("prune", "--unfinished", "--json", cwd=tmp_path).json["removed"]
    assert [name for name in theirs if not (workspace / name).exists()] == []
    assert [Path(path).name for path in removed["checkpoints"]] == ["0" * 16]
    assert [Path(path).name for path in removed["artifacts"]] == ["900"]
    assert len(removed["logs"]) >= 10


def test_a_folder_with_names_that_a_workspace_needs_is_not_adopted(root, tmp_path):
    project = write(tmp_path, {"checkpoints/best.pt": "mine", "reports/q1.html": "mine"})
    done = cropline("run", root / "scenes", "--workspace", ".", cwd=project, status=2)
    assert "checkpoints, reports" in done.stderr.replace(" and ", ", ")
    assert sorted(path.name for path in project.iterdir()) == ["checkpoints", "reports"]


def test_report_opens_the_newest_in_the_browser(root, tmp_path):
    browser = (
        write(tmp_path, {"browser": f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n'}) / "browser"
    )
    browser.chmod(0o755)
    path = Path(cropline("report", cwd=root, BROWSER=str(browser)).stdout.strip())
    assert (tmp_path / "opened").read_text().strip() == path.as_uri()
    assert "<h1>In service as version 1</h1>" in path.read_text()
    assert "There is no version 7" in cropline("report", "--version", 7, cwd=root, status=2).stderr


def test_training_serving_and_predict_give_the_same_probabilities(real_data, tmp_path):
    """For the original bytes of turned photos, and of one with 12 megapixels."""
    for name in ("daisy", "tulips"):
        for number, path in enumerate(sorted(real_data.glob(f"flowers/{name}/*.jpg"))[:48]):
            split = "train" if number < 40 else "val"
            write(tmp_path / "data", {f"{split}/{name}/{path.name}": path.read_bytes()})
    shutil.copytree(real_data / "formats/exif", tmp_path / "data/val/daisy/exif")
    large = np.asarray(Image.open(path).resize((4000, 3000)), np.float32)
    large += np.random.default_rng(0).normal(0, 20, (3000, 4000, 1))
    photo = encoded(Image.fromarray(large.clip(0, 255).astype(np.uint8)), exif=exif(6))
    write(tmp_path / "data", {"val/tulips/large.jpg": photo})
    settings = [*QUICK, "image.size=64", "train.epochs=6", "decision.calibrate=false"]
    recipe = api.load_recipe(tmp_path / "data", settings)
    result = api.run(recipe, tmp_path / "workspace", accept="a test")

    kept = pd.read_parquet(Path(result.report).with_name("predictions.parquet"))
    paths = [tmp_path / "data" / path for path in kept.path]
    assert len(paths) > 8 + 16
    serve = tf.saved_model.load(result.model).signatures["serving_default"]
    served = serve(image_bytes=tf.constant([p.read_bytes() for p in paths]))[
        "probabilities"
    ].numpy()
    tops = (row["top"] for row in api.predict(paths, tmp_path / "workspace", top=2))
    predicted = [[t["score"] for t in sorted(top, key=lambda t: t["label"])] for top in tops]
    examples = result.output("transform", "transformed_examples")
    job = open_job(examples, recipe.training, recipe.running(), str(tmp_path / "workspace"))
    job.train()
    del job.source
    job.loop_data = job.data  # With the val that the gate judges.
    batches = job.feed().val(WorkerShard())
    during = np.concatenate([tf.nn.softmax(job.built.model(x))[w > 0] for x, _, w in batches])

    assert np.ptp(served[:, 0]) > 0.5
    # The fast engine decodes a large JPEG smaller, as Transform does.
    np.testing.assert_allclose(predicted, served, atol=0.01)
    np.testing.assert_allclose(kept.score, np.max(predicted, axis=1), atol=1e-5)
    np.testing.assert_allclose(during, served, atol=0.03)
