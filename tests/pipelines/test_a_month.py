"""One workspace through a month of retraining, on grouped and imbalanced data."""

import random
import shutil
from collections import defaultdict

import pytest
from PIL import ImageDraw

from components.core.artifacts.card import ModelCard
from tests.command import cropline
from tests.data_sets import COLOURS, encoded, texture, write

pytestmark = pytest.mark.slow

RECIPE = r"""
data:
  path: photos
  group: (part\d+)_
  split: {train: 0.6, val: 0.15, test: 0.25}
image: {size: 16}
augment: none
model: {backbone: small_cnn, args: {width: 4}}
train: {epochs: 6, batch_size: 8, learning_rate: 0.02}
gate: {min_class_recall: 0.5, min_class_examples: 4}
retrain: {warm_start: true, min_new_examples: 4}
"""


def add_parts(root, name, numbers):
    """Two photos of each part."""
    colour = (COLOURS | {"yellow": (230, 220, 30)})[name]
    for number in numbers:
        for side in range(2):
            picture = texture([number, side]).convert("L").convert("RGB")
            ImageDraw.Draw(picture).ellipse((8 + number % 9, 2, 52 + side, 46), colour)
            write(root, {f"photos/{name}/part{number}_{side}.jpg": encoded(picture)})


@pytest.mark.long
def test_a_month(tmp_path):
    root = write(tmp_path / "first", {"r.yaml": RECIPE})

    def command(*arguments, status=0):
        return cropline(*arguments, "--json", cwd=root, status=status)

    def run(*arguments, status=0):
        return command("run", "r.yaml", *arguments, status=status)

    def ran(done):
        return [name for name, stage in done.json["stages"].items() if stage["state"] == "ran"]

    def served():
        return max(int(path.name) for path in (root / "workspace/serving").glob("[0-9]*"))

    def model_id(version):
        return ModelCard.load(f"{root}/workspace/serving/{version}").id

    # The first model, and a day without change.
    for name, numbers in (
        ("red", range(48)),
        ("green", range(100, 116)),
        ("blue", range(200, 212)),
    ):
        add_parts(root, name, numbers)
    assert (run().json["blessed"], served()) == (True, 1)
    assert ran(run()) == []
    assert cropline("run", "r.yaml", "--quiet", cwd=root).stderr == ""

    # Too few new images, and then enough.
    add_parts(root, "red", [48])
    assert ("Not training yet" in (done := run()).stderr, done.json["blessed"]) == (True, None)
    add_parts(root, "green", range(116, 124))
    assert "Starting from the weights of version 1" in (done := run()).stderr
    assert (done.json["evaluation"]["comparisons"][0]["version"], served()) == (1, 2)

    # A file's new time is no new data, for a warm start either.
    (root / "photos/red/part0_0.jpg").touch()
    assert ("This training had finished" in run().stderr, served()) == (True, 2)

    # A new class.
    add_parts(root, "yellow", range(300, 314))
    statements = [check["statement"] for check in run().json["evaluation"]["checks"]]
    assert any(message.startswith("New in this model: yellow") for message in statements)
    assert served() == 3
    splits = defaultdict(set)
    for entry in command("runs", "--trace", 3).json["files"]:
        splits[entry["path"].partition("_")[0]].add(entry["split"])
    assert (len(splits), set(map(len, splits.values()))) == (99, {1})

    # Shuffled labels: the audit stops them and, once they are accepted, so does the gate.
    good, draw = shutil.copytree(root / "photos", tmp_path / "good"), random.Random(0)
    for path in sorted(root.glob("photos/*/*.jpg")):
        path.rename(root / "photos" / draw.choice([*COLOURS, "yellow"]) / path.name)
    assert "known images changed label since version 3" in run(status=2).stderr
    assert "reports" in command("report").json["report"]
    refused = run(
        "--accept", "the labels were reviewed", "--set", "retrain.warm_start=false", status=3
    )
    assert "Not blessed" in refused.stderr
    again = run("--set", "retrain.min_new_examples=0", status=3)
    assert ("trainer" in ran(again), again.json["model"]) == (False, f"{root}/workspace/serving/3")

    # Recovery.
    shutil.rmtree(root / "photos")
    shutil.copytree(good, root / "photos")
    assert (run().json["blessed"], served()) == (True, 3)
    add_parts(root, "blue", range(212, 220))
    assert (run().json["blessed"], served()) == (True, 4)

    # A rollback holds, and the withdrawn model is neither a baseline nor a warm start.
    assert (command("rollback").json["restores"], model_id(5)) == (3, model_id(3))
    add_parts(root, "yellow", range(314, 322))
    held = run()
    assert "Starting from the weights of version 5" in held.stderr
    assert "not pushed, since a rollback holds version 5" in held.stderr
    assert 4 not in [other["version"] for other in held.json["evaluation"]["comparisons"]]
    command("rollback", "--release")
    assert (ran(run()), served()) == (["pusher"], 6)

    # Pruning.
    before = sorted(root.glob("workspace/pipeline/*/[a-z]*/*/*"))
    planned = command("prune", "--keep", 1, "--dry-run").json
    assert sorted(root.glob("workspace/pipeline/*/[a-z]*/*/*")) == before
    assert (
        command("prune", "--keep", 1).json["removed"]["artifacts"]
        == planned["removed"]["artifacts"]
    )
    assert (planned["bytes"] > 0, (root / "workspace/serving/4").exists()) == (True, False)
    assert len(list(root.glob("workspace/pipeline/transform/*/[0-9]*"))) == 1

    # Another path.
    root = root.rename(tmp_path / "moved")
    assert command("predict", "photos/yellow/part300_0.jpg").json[0]["label"] == "yellow"
    assert ran(run()) == []
    assert [row["verdict"] for row in reversed(command("runs").json)] == [
        *(
            "pushed",
            "unchanged",
            "unchanged",
            "ended after transform",
            "pushed",
            "in service already",
            "pushed",
        ),
        *("failed in validator", "refused", "refused", "unchanged", "pushed"),
        *("held back by a rollback", "pushed", "unchanged"),
    ]
    assert "Accepted: the labels were reviewed" in cropline("runs", cwd=root).stdout
