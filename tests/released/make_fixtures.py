"""Makes small workspaces with a released commit, and records that release's interface.

python -m tests.released.make_fixtures 52fd8fa

It writes tests/released/<commit>/. An earlier release's folder was made by this file as it was in
the release after it.

The workspaces are kept as archives, since git drops the modification times in a fingerprint.
"""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import yaml
from PIL import ImageDraw

from components.core import digests
from tests.data_sets import COLOURS, encoded, shapes, texture, voc_xml, write
from tests.record_sets import houses, write_records
from tests.released import interface

# ML Metadata records where the data was, so this is a place that says nothing about the machine.
ROOT = Path("/tmp/cropline-fixtures")
SMALL = {
    "data": {"path": "data"},
    "image": {"size": 32},
    "model": {"backbone": "small_cnn", "args": {"width": 4}},
    "train": {"epochs": 4, "batch_size": 8, "learning_rate": 0.02},
    "gate": {"significance": None},
    "tracking": {"tensorboard": False},
}
# The default backbone's kind, with so few weights that it needs no download and packs small.
BACKBONE = """\
import keras
import keras_hub

keras.utils.set_random_seed(0)
shapes = {"image_shape": (28, 28, 3), "position_embedding_shape": (28, 28, 3)}
keras_hub.models.DINOV2Backbone(14, 2, 8, 2, 16, **shapes).save_to_preset("backbone")
"""
STOP = """\
import os

import keras


class Stop(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if os.environ.get("STOP") and int(self.model.optimizer.iterations) == 14:
            os.kill(os.getpid(), 15)
"""


def python(folder, *arguments, status=0, **environment):
    environment = os.environ | environment | {"PYTHONPATH": str(ROOT / "release")}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == status, done.stderr.decode()
    return json.loads(done.stdout or "null")


def command_module():
    project = tomllib.loads((ROOT / "release/pyproject.toml").read_text())["project"]
    return project["scripts"]["cropline"].partition(":")[0]


def cropline(folder, line, **options):
    main = f"from {command_module()} import main; main()"
    return python(folder, "-c", main, *line.split(), "--json", **options)


def with_whole_seconds(folder):
    """An archive keeps only such times exactly."""
    for path in folder.rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))


def with_recipe(folder, recipe):
    write(folder, {"recipe.yaml": yaml.safe_dump(recipe)})
    with_whole_seconds(folder)


def write_corrections(folder, rows):
    """Writes the table as `review` does."""
    columns = ["path", "label", "decision", "was", "box", "column", "digest"]
    with (folder / "workspace/corrections.csv").open("w", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)


def reviewed(folder):
    """The default model, from the recipe that `init` wrote. Then a review, a run and `tune`."""
    shapes(folder / "data", per_class=20)
    (folder / "data/red/0.jpg").rename(folder / "data/green/misfiled.jpg")
    python(folder, "-c", BACKBONE)
    with_whole_seconds(folder)
    cropline(folder, "init data --set model.backbone=backbone --set image.size=28")
    cropline(folder, "run recipe.yaml")

    def decided(path, **cells):
        digest = digests.of_bytes((folder / "data" / path).read_bytes())
        return {"path": path, "was": path.partition("/")[0], "digest": digest, **cells}

    rows = [
        decided("green/misfiled.jpg", label="red", decision="relabel"),
        decided("blue/1.jpg", label="blue", decision="leave_out"),
        decided("blue/2.jpg", label="blue", decision="keep"),
    ]
    for photo in sorted(shapes(ROOT / "new", per_class=2, first=50).rglob("*.jpg")):
        digest = digests.of_bytes(photo.read_bytes())
        path = f"added/{digest}-{photo.name}"
        write(folder / "workspace", {path: photo.read_bytes()})
        cells = {"label": photo.parent.name, "decision": "relabel", "digest": digest}
        rows.append({"path": f"workspace:{path}", **cells})
    write_corrections(folder, rows)
    cropline(folder, "run recipe.yaml")
    cropline(folder, "tune recipe.yaml --set tune.trials=3")


def boxes(folder):
    """VOC boxes that count from 0 and keep difficult objects, with two of them corrected."""
    names = list(COLOURS)
    for n in range(45):
        picture = texture([9, n]).convert("L").convert("RGB")
        objects = [(names[n % 3], 4, 6, 28, 40), (names[(n + 1) % 3], 34, 6, 60, 40)]
        for name, *corners in objects:
            ImageDraw.Draw(picture).ellipse(corners, COLOURS[name])
        if n == 0:
            objects[0] = ("blue", *objects[0][1:])
        difficult = 2 if n % 5 == 4 else int(n % 5 == 3)
        xml = voc_xml(*objects).replace("</name>", "</name><difficult>1</difficult>", difficult)
        contents = {f"JPEGImages/{n}.jpg": encoded(picture), f"Annotations/{n}.xml": xml}
        write(folder / "data", contents)
    model = {"model": SMALL["model"] | {"freeze": True}}
    with_recipe(folder, SMALL | model | {"train": {"learning_rate": 0.1}})
    cropline(folder, "run recipe.yaml --set defaults=1 --until example_gen")
    box = " ".join(f"{corner:.4f}" for corner in (4 / 64, 6 / 48, 28 / 64, 40 / 48))
    cells = [
        {"path": "JPEGImages/0.jpg", "label": "red", "decision": "relabel", "was": "blue"},
        {"path": "JPEGImages/1.jpg", "label": "green", "decision": "leave_out", "was": "green"},
    ]
    write_corrections(folder, [row | {"box": box} for row in cells])
    cropline(folder, "run recipe.yaml")


def records(folder):
    write_records(folder / "data/houses.tfrecord", houses(200))
    changes = {"data": {"path": "data", "exclude": ["id", "kind"]}}
    changes |= {"outputs": {"price": "regression"}, "model": {"args": {"layers": [8]}}}
    with_recipe(folder, SMALL | changes)
    cropline(folder, "run recipe.yaml")


def interrupted(folder):
    """A fine-tuning that was stopped in its third epoch of four."""
    shapes(folder / "data", per_class=20)
    write(folder, {"stop.py": STOP})
    python(folder, "-c", BACKBONE)
    changes = {"image": {"size": 28}, "model": {"backbone": "backbone", "freeze": False}}
    changes |= {"train": {"epochs": 4, "batch_size": 8, "callbacks": ["stop.py:Stop"]}}
    with_recipe(folder, SMALL | changes)
    cropline(folder, "run recipe.yaml", status=143, STOP="yes")


def command_lines(kind):
    """Returns the commands whose JSON is recorded, by name, in an order in which each works."""
    examples = {"records": "data/houses.tfrecord", "boxes": "data/JPEGImages --top 2"}
    return {
        "inspect": "inspect recipe.yaml",
        "runs": "runs",
        "trace": "runs --trace 1",
        "report": "report",
        "predict": f"predict {examples.get(kind, 'data/red --top 2')}",
        "export": "export -o exported",
        "run": "run recipe.yaml",
        "prune": "prune --keep 1",
    }


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(folder, archive):
    for private in ("workspace/logs", "workspace/lease", "__pycache__"):
        shutil.rmtree(folder / private, ignore_errors=True)
    traces = [sys.prefix, str(Path.home()) + "/", str(Path.cwd()), f" {socket.gethostname()}"]
    for path in (path for path in folder.rglob("*") if path.is_file()):
        assert not any(trace.encode() in path.read_bytes() for trace in traces), path
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(folder, ".", filter=without_owner)


def main(commit):
    shutil.rmtree(ROOT, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ".", ROOT / "release"], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=ROOT / "release", check=True)
    (target := Path(__file__).with_name(commit)).mkdir(exist_ok=True)
    for make in (reviewed, boxes, records, interrupted):
        make(ROOT / make.__name__)
        pack(ROOT / make.__name__, target / f"{make.__name__}.tar.xz")
    kinds = ["reviewed", "boxes", "records"]
    recorded = python(ROOT, interface.__file__, command_module(), *kinds)
    recorded |= {"json": {}, "predictions": {}, "splits": {}}
    for kind in kinds:
        lines = command_lines(kind)
        results = {line: cropline(ROOT / kind, line) for line in lines.values()}
        recorded["json"][kind] = {line: interface.json_fields(v) for line, v in results.items()}
        recorded["predictions"][kind] = results[lines["predict"]][0]
        images = results[lines["inspect"]].get("images") or []
        recorded["splits"][kind] = {row["path"]: row["split"] for row in images}
    (target / "interface.json").write_text(json.dumps(recorded, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
