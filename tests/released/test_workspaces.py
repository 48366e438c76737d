"""Workspaces that a release wrote, opened with today's code. make_fixtures.py made them."""

import csv
import json
import tarfile
from pathlib import Path

import pytest

from tests.command import cropline
from tests.data_sets import shapes
from tests.released import interface
from tests.released.make_fixtures import command_lines
from tests.server import serving

pytestmark = pytest.mark.slow
RELEASE = Path(__file__).with_name("format-1")
RECORDED = json.loads((RELEASE / "interface.json").read_text())


def unpacked(name, folder):
    with tarfile.open(RELEASE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return lambda line, **options: cropline(*line.split(), "--json", cwd=folder, **options)


def ran(result):
    return [name for name, stage in result["stages"].items() if stage["state"] == "ran"]


def leaves(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def as_recorded(today, recorded):
    if isinstance(recorded, dict):
        return {key: as_recorded(today[key], value) for key, value in recorded.items()}
    return today


@pytest.mark.parametrize("kind", ["images", "outputs", "records"])
def test_every_command_works_and_an_unchanged_run_trains_nothing(kind, tmp_path):
    command = unpacked(kind, tmp_path)
    assert "<h1>Blessed</h1>" in Path(command("report").json["report"]).read_text()
    done = {line: command(line) for line in command_lines(kind)}
    results = {line: each.json for line, each in done.items()}
    assert ("With `defaults: 2`" in done["run recipe.yaml"].stderr) == (kind != "records")
    fields = {line: interface.json_fields(result) for line, result in results.items()}
    assert interface.lost(RECORDED["json"][kind], fields) == []
    signatures = interface.signatures(tmp_path / "exported")
    assert interface.lost(RECORDED["signatures"][kind], signatures) == []

    _, runs, trace, report, predicted, exported, run, _ = results.values()
    assert [row["verdict"] for row in runs] == ["pushed"] * (2 if kind == "images" else 1)
    assert trace["run"]["run"] == runs[-1]["run"]
    assert len(trace["files"]) == (2 if kind == "records" else 60)
    assert report["report"] == runs[0]["report"]
    recorded = RECORDED["predictions"][kind]
    today = as_recorded(predicted[0], recorded)
    for ours, theirs in zip(leaves(today), leaves(recorded), strict=True):
        assert ours == (theirs if isinstance(theirs, str) else pytest.approx(theirs, 1e-4, 1e-5))
    assert exported["metrics"] == pytest.approx(runs[-1]["metrics"], rel=1e-4, abs=1e-5)
    # The rollback is news to the Pusher alone.
    assert ran(run) == (["pusher"] if kind == "images" else [])
    again = command("run recipe.yaml")
    assert ran(again.json) == ran(run)  # Since then, prune has removed the version that it pushed.
    assert "embedder" not in again.json["stages"]
    assert "defaults: 2" not in again.stderr
    assert command("evaluate recipe.yaml").json["metrics"] == pytest.approx(
        runs[-1]["metrics"], 1e-4, 1e-5
    )
    if kind == "images":
        [explained] = command("predict data/red/1.jpg --explain reasons").json
        assert (explained["decision"], explained["abstained"]) == (explained["label"], None)
        assert Path(explained["heat_map"]).exists()
        with serving(cwd=tmp_path) as client:
            photo = (tmp_path / "data/red/1.jpg").read_bytes()
            [answer] = client.post("/predict", content=photo).json()
        assert answer["label"] == explained["label"]
        assert answer["score"] == pytest.approx(explained["score"])


def test_a_rollback_still_holds_and_can_be_lifted(tmp_path):
    command = unpacked("images", tmp_path)
    second = command("run recipe.yaml --set seed=1").json
    assert "trainer" not in ran(second)
    assert second["withheld"] == "this model was rolled back"
    lifted = command("rollback --release").json
    assert interface.lost(RECORDED["json"]["rollback"], interface.json_fields(lifted)) == []
    back = command("rollback 2").json
    assert (lifted["version"], back["version"], back["restores"]) == (3, 4, 2)


def test_more_epochs_go_on_from_the_checkpoints_of_a_head(tmp_path):
    done = unpacked("outputs", tmp_path)("run recipe.yaml --until trainer --set train.epochs=31")
    assert "This training had finished" in done.stderr  # It had stopped early.


def test_an_interrupted_training_resumes(tmp_path):
    done = unpacked("interrupted", tmp_path)("run recipe.yaml --resume")
    assert "Resuming in epoch 3, after step" in done.stderr
    assert (ran(done.json), done.json["blessed"]) == (["trainer", "evaluator", "pusher"], True)
    with Path(done.json["stages"]["trainer"]["outputs"]["model_run"], "log.csv").open() as log:
        assert [row["epoch"] for row in csv.DictReader(log)] == ["1", "2", "3", "4"]


def test_new_data_keeps_the_old_splits(tmp_path):
    command = unpacked("images", tmp_path)
    before = {row["path"]: row["split"] for row in command("runs --trace 1").json["files"]}
    shapes(tmp_path / "data", per_class=5, first=20)
    # Other shares, so that only what the workspace remembers can give the old splits.
    changed = "recipe.yaml --set data.split.val=0.6"
    assert sum(command(f"run {changed} --until transform").json["examples"].values()) == 75
    now = {row["path"]: row["split"] for row in command(f"inspect {changed}").json["images"]}
    assert {path: now[path] for path in before} == before
