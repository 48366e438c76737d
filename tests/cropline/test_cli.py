import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from components.core.recipe import load_recipe
from cropline import last_run
from pipelines.workspace import Workspace
from tests.command import cropline, installed, sets
from tests.data_sets import TINY, encoded, exif, photos, shapes, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Run inside the data folder, which has a `components` and a `pipelines` of its own."""
    root = shapes(tmp_path_factory.mktemp("cli"))
    write(
        root,
        dict.fromkeys(["components/__init__.py", "pipelines/__init__.py"], "raise SystemExit(9)"),
    )
    arguments = ["run", ".", *sets(*TINY, "train.epochs=4", "train.learning_rate=0.02")]
    return root, arguments, installed(*arguments, "--json", cwd=root, PYTHONPATH="")


def test_a_run_shows_its_stages_and_ends_with_accuracy_model_and_report(trained):
    root, _, done = trained
    accuracy, model, report = done.stderr.splitlines()[-3:]
    assert accuracy.startswith(f"Accuracy: {done.json['metrics']['accuracy']:.3f}")
    assert (root / model.split()[1], root / report.split()[1]) == (
        Path(done.json["model"]),
        Path(done.json["report"]),
    )
    assert "[6/6] pusher" in done.stderr
    assert "absl" not in done.stderr
    assert "absl" in next((root / "workspace/logs").iterdir()).read_text()


def test_a_refused_model_exits_3_and_the_workspace_in_the_data_is_not_read(trained):
    root, arguments, _ = trained
    photos(root, "workspace/stray/1.jpg")
    done = cropline(*arguments, *sets("gate.min.accuracy=1.1"), "--json", cwd=root, status=3)
    assert "is below gate.min.accuracy (1.1)" in done.stderr
    assert (done.json["blessed"], done.json["stages"]["trainer"]["state"]) == (False, "cached")


def test_predict_reads_odd_files_and_reports_a_bad_one_without_stopping(trained, tmp_path):
    root = trained[0]
    photo = Image.open(root / "red/3.jpg")
    odd = {
        "a.png": encoded(photo, "PNG"),
        "b.tif": encoded(photo, "TIFF"),
        "c.jpg": encoded(photo.rotate(90, expand=True), "PNG", exif=exif(6)),
        "d.jpg": encoded(photo.convert("CMYK")),
        "e.jpg": encoded(photo)[:900],
    }
    done = cropline("predict", write(tmp_path, odd), "blue/1.jpg", "--json", cwd=root, status=2)
    assert [row["label"] for row in done.json] == ["red"] * 4 + [None, "blue"]
    assert [row["score"] for row in done.json[1:3]] == pytest.approx(
        [done.json[0]["score"]] * 2, abs=1e-6
    )
    assert "e.jpg is truncated" in done.stderr


def test_bench_times_input_model_and_both_and_writes_a_trace(trained, tmp_path):
    root, arguments, _ = trained
    found = cropline(
        "bench",
        *arguments[1:],
        "--steps",
        2,
        "--repeat",
        3,
        "--trace",
        tmp_path,
        "--json",
        cwd=root,
    ).json
    rates = found["images_per_second"]
    assert rates == {name: sorted(found["timings"][name])[1] for name in ("input", "model", "both")}
    assert found["limit"] == min(("input", "model"), key=rates.get)
    assert list(tmp_path.rglob("*.xplane.pb"))


ONLY_TENSORFLOW = """
import json, sys
sys.modules.update(dict.fromkeys(["components", "pipelines", "keras_hub", "tfx"]))
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
found = serve(image_bytes=tf.stack([tf.io.read_file(path) for path in sys.argv[2:]]))
print(json.dumps(found["probabilities"].numpy().tolist()))
"""


@pytest.mark.long
def test_flowers_give_a_model_that_tensorflow_alone_serves(real_data, tmp_path):
    settings = sets("image.size=112", "model.embeddings=float32")  # As the SavedModel is.
    found = cropline("run", real_data / "flowers", *settings, "--json", cwd=tmp_path).json
    assert found["metrics"]["accuracy"] >= 0.9
    paths = [
        *sorted(real_data.glob("flowers/*/*.jpg"))[::20],
        *real_data.glob("formats/exif/*.jpg"),
    ]
    ours = cropline("predict", *paths, "--json", cwd=tmp_path).json
    alone = subprocess.run(
        [sys.executable, "-c", ONLY_TENSORFLOW, found["model"], *paths],
        capture_output=True,
        check=True,
    )
    # Not the labels: the turned photos show no flower, so two classes may tie.
    theirs = [dict(zip(found["classes"], row, strict=True)) for row in json.loads(alone.stdout)]
    scores = [own[row["label"]] for own, row in zip(theirs, ours, strict=True)]
    assert scores == pytest.approx([row["score"] for row in ours], abs=0.05)
    assert {row["label"] for row in ours} == set(found["classes"])
    assert found["embedded"] == sum(found["examples"].values())


@pytest.mark.long
def test_bccds_box_crops_are_learnt_class_by_class(real_data, tmp_path):
    found = cropline("run", real_data / "bccd", *sets("image.size=64"), "--json", cwd=tmp_path).json
    assert found["examples"] == {"train": 2804, "val": 1137, "test": 945}
    assert (found["evaluation"]["split"], found["evaluation"]["counts"]) == ("test", "crops")
    assert found["metrics"]["balanced_accuracy"] >= 0.9


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["inspect", "photos"], 0),
        (["init", "photos"], 0),
        (["run", "photos", "--set", "train.epoch=1"], 2),
        (["run", "absent"], 2),
    ],
)
def test_quick_answers_need_no_tensorflow_and_leave_no_workspace(tmp_path, arguments, status):
    photos(tmp_path / "photos", *(f"{name}/{n}.jpg" for name in "ab" for n in range(5)))
    imports = installed(*arguments, cwd=tmp_path, status=status, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in imports
    assert "tensorflow" not in imports
    assert not (tmp_path / "workspace").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent"], "absent doesn't exist"),
        (["run", "absent.yaml"], "The recipe absent.yaml doesn't exist"),
        (["run", "recipe:pet"], "Did you mean pets?"),
        (["run", "empty"], "empty is empty"),
        (
            ["run", "photos", "--set", "modle.freeze=true"],
            "modle is not a recipe key. Did you mean model?",
        ),
        (["run", "photos", "--until", "train"], "Did you mean trainer?"),
        (
            ["run", "photos", "--workspace", "photos/a/1.jpg/w"],
            "1.jpg/w can't be written: Not a directory",
        ),
        (["run", "photos", "--workspace", "photos/a"], "photos/a holds data"),
        (["run", "photos", "--workspace", "future"], "written by a newer cropline"),
        (["predict", "photos"], "has no model in service"),
        (["predict", "photos", "--model", "empty"], "empty is not a model that cropline exported"),
        (["init", "photos", "-o", "future/cropline-workspace.json"], "exists already"),
    ],
)
def test_bad_input_exits_2_and_names_its_cause(tmp_path, arguments, message):
    write(
        photos(tmp_path, "photos/a/1.jpg", "photos/b/1.jpg"),
        {"future/cropline-workspace.json": '{"format": 99}'},
    )
    (tmp_path / "empty").mkdir()
    assert message in cropline(*arguments, cwd=tmp_path, status=2).stderr


# The library reads the environment once, which may have been before the fork.
READ_HUB_VARIABLES = """
import importlib, huggingface_hub.constants
importlib.reload(huggingface_hub.constants)
"""


def test_a_backbone_that_cannot_be_fetched_is_named(shape_photos, tmp_path):
    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD  # noqa: N815

    with http.server.HTTPServer(("127.0.0.1", 0), Unavailable) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path),  # Or the Embedder would find it converted already.
        }
        done = cropline(
            "run", shape_photos, cwd=tmp_path, status=1, prelude=READ_HUB_VARIABLES, **environment
        )
        hub.shutdown()
    assert "hf://facebook/dinov2-small can't be fetched from the Hugging Face hub: " in done.stderr
    assert "403" in done.stderr
    assert "model.backbone=small_cnn" in done.stderr


def test_inspect_lists_what_is_wrong_as_text_and_exits_0(tmp_path):
    write(photos(tmp_path, "[red]a/1.jpg", "b/1.jpg"), {"b/\x1b[2J.jpg": b""})
    shown = cropline("inspect", ".", cwd=tmp_path).stdout
    assert "[red]a" in shown
    assert "b/\\x1b[2J.jpg: is empty" in shown
    assert "A run would stop." in shown


def test_inspect_and_init_go_on_passing_parts_as_the_last_run_did(tmp_path):
    parts = photos(tmp_path / "parts", *(f"images/{n}.jpg" for n in range(8)))
    shown = cropline("inspect", "parts", cwd=tmp_path).stdout
    assert "A run would stop. train has only one class, images." in shown
    (workspace := Workspace(tmp_path / "workspace")).prepare()
    last_run.remember(workspace, str(parts), ["decision.good=images", "seed=3"])
    shown = cropline("inspect", "parts", cwd=tmp_path).stdout
    assert "train has one class, images, so a run takes all of it for good parts." in shown
    cropline("init", "parts", cwd=tmp_path)
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert (recipe.decision.good, recipe.seed) == (("images",), 42)


def test_init_writes_a_recipe_that_fits_and_loads_from_anywhere(tmp_path):
    root = shapes(tmp_path / "no: #1, 'mine'", per_class=6)
    (tmp_path / "recipes").mkdir()
    cropline(
        "init",
        root.name,
        "-o",
        "recipes/r.yaml",
        *sets("model.regularization=7", "seed=3"),
        cwd=tmp_path,
    )
    recipe = load_recipe(tmp_path / "recipes/r.yaml")
    assert (recipe.data.path, recipe.data.format) == (str(root), "auto")
    assert recipe.data.split.shares == {"train": 0.7, "val": 0.15, "test": 0.15}
    assert (recipe.image.size, recipe.model.regularization, recipe.seed) == ((224, 224), 7, 3)
    assert recipe.model.backbone == "hf://facebook/dinov2-small"
    assert (
        (tmp_path / "recipes/r.yaml")
        .read_text()
        .startswith("# 18 images in 3 classes: blue, green, red.")
    )
