"""Makes small workspaces with a released commit, and records that release's interface.

python -m tests.released.make_fixtures d62ac0f tests/released/format-1

The workspaces are kept as archives, since git drops the modification times in a fingerprint.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import yaml

from tests.data_sets import shapes, write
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
STOP = """\
import os

import keras


class Stop(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if os.environ.get("STOP") and int(self.model.optimizer.iterations) == 18:
            os.kill(os.getpid(), 15)
"""


def python(folder, *arguments, status=0, **environment):
    environment = os.environ | environment | {"PYTHONPATH": str(ROOT / "release")}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, env=environment, capture_output=True
    )
    # The first release may abort after it has printed its result.
    assert done.returncode in (status, -signal.SIGABRT), done.stderr.decode()
    return json.loads(done.stdout or "null")


def cropline(folder, line, **options):
    main = "from pipelines.cli import main; main()"
    return python(folder, "-c", main, *line.split(), "--json", **options)


def with_recipe(folder, recipe):
    write(folder, {"recipe.yaml": yaml.safe_dump(recipe)})
    for path in folder.rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))  # An archive keeps whole seconds exactly.


def images(folder):
    """Two versions, and a rollback to the first."""
    shapes(folder / "data", per_class=20)
    with_recipe(folder, SMALL)
    cropline(folder, "run recipe.yaml")
    cropline(folder, "run recipe.yaml --set seed=1")
    cropline(folder, "rollback")


def outputs(folder):
    """A frozen backbone, and a table with a class, tags and a number for each image."""
    paths = sorted(shapes(folder / "data", per_class=20).rglob("*.jpg"))
    rows = [
        f"{path.parent.name}/{path.name},{path.parent.name},round;{path.parent.name},"
        f"{len(path.parent.name)}\n"
        for path in paths
    ]
    write(folder, {"data/labels.csv": "path,colour,tags,letters\n" + "".join(rows)})
    tasks = {"colour": "classification", "tags": "multi_label", "letters": "regression"}
    changes = {"data": {"path": "data/labels.csv"}, "outputs": tasks}
    changes |= {"model": SMALL["model"] | {"freeze": True}}
    changes |= {"train": SMALL["train"] | {"epochs": 30, "learning_rate": 0.1}}
    with_recipe(folder, SMALL | changes)
    cropline(folder, "run recipe.yaml")


def records(folder):
    write_records(folder / "data/houses.tfrecord", houses(200))
    changes = {"data": {"path": "data", "exclude": ["id", "kind"]}}
    changes |= {"outputs": {"price": "regression"}, "model": {"args": {"layers": [8]}}}
    with_recipe(folder, SMALL | changes)
    cropline(folder, "run recipe.yaml")


def interrupted(folder):
    shapes(folder / "data", per_class=20)
    write(folder, {"stop.py": STOP})
    with_recipe(folder, SMALL | {"train": SMALL["train"] | {"callbacks": ["stop.py:Stop"]}})
    cropline(folder, "run recipe.yaml", status=143, STOP="yes")


def command_lines(kind):
    """Commands whose JSON is recorded, in an order in which each works."""
    examples = "data/houses.tfrecord" if kind == "records" else "data/red --top 2"
    lines = ["inspect recipe.yaml", "runs", "runs --trace 1", "report", f"predict {examples}"]
    return [*lines, "export -o exported", "run recipe.yaml", "prune --keep 1"]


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


def main(commit, target):
    shutil.rmtree(ROOT, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ".", ROOT / "release"], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=ROOT / "release", check=True)
    target.mkdir(exist_ok=True)
    for make in (images, outputs, records, interrupted):
        make(ROOT / make.__name__)
        pack(ROOT / make.__name__, target / f"{make.__name__}.tar.xz")
    kinds = ["images", "outputs", "records"]
    recorded = python(ROOT, interface.__file__, *kinds) | {"json": {}, "predictions": {}}
    for kind in kinds:
        results = {line: cropline(ROOT / kind, line) for line in command_lines(kind)}
        recorded["json"][kind] = {line: interface.json_fields(v) for line, v in results.items()}
        recorded["predictions"][kind] = results[command_lines(kind)[4]][0]
    recorded["json"]["rollback"] = interface.json_fields(
        cropline(ROOT / "images", "rollback --release")
    )
    (target / "interface.json").write_text(json.dumps(recorded, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
