"""Workspaces that each release wrote, opened with today's code. make_fixtures.py made them."""

import csv
import json
import tarfile
from pathlib import Path

import pytest
import yaml

from components.core.artifacts.manifest import Manifest
from tests.command import Started, cropline
from tests.data_sets import shapes
from tests.released import interface
from tests.released.make_fixtures import command_lines
from tests.server import serving

pytestmark = pytest.mark.slow

# Each workspace that has models: how many of its runs pushed one, and how many files the first saw.
WITH_MODELS = {
    "d62ac0f/images": (2, 60),
    "d62ac0f/outputs": (1, 60),
    "d62ac0f/records": (1, 2),
    "52fd8fa/reviewed": (2, 60),
    "52fd8fa/boxes": (1, 45),
    "52fd8fa/records": (1, 2),
}
# Their recipes give a frozen backbone keys of the Keras loop, for which the changelog has a step.
WITH_LOOP_KEYS = ("d62ac0f/outputs", "52fd8fa/boxes")
# `evaluate` takes a workspace's corrections by itself only where they have digests.
AS_EVALUATED_THEN = {
    "52fd8fa/boxes": "--set data.difficult=keep --set data.corrections=workspace/corrections.csv"
}


class Released:
    """One unpacked workspace, with its data and its recipe."""

    def __init__(self, name, folder):
        self.name, self.kind, self.folder = name, name.partition("/")[2], folder
        archive = Path(__file__).parent / f"{name}.tar.xz"
        self.recorded = json.loads(archive.with_name("interface.json").read_text())
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
        if name in WITH_LOOP_KEYS:
            recipe = yaml.safe_load((folder / "recipe.yaml").read_text())
            recipe["model"]["embeddings"] = "none"
            (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))

    def command(self, line, **options):
        return cropline(*line.split(), "--json", cwd=self.folder, **options)

    def run(self, recipe="recipe.yaml"):
        """Runs the pipeline. Today's training may lose to the old model, and the gate says so."""
        done = Started("run", recipe, "--json", cwd=self.folder).wait()
        is_refused = done.returncode == 3 and "Not blessed: " in done.stderr
        assert done.returncode == 0 or (is_refused and "version 1" in done.stderr), done.stderr
        return json.loads(done.stdout)

    def splits(self, settings=""):
        images = self.command(f"inspect recipe.yaml {settings}").json["images"]
        return {row["path"]: row["split"] for row in images}

    def assert_answers_as_recorded(self, predicted):
        recorded = self.recorded["predictions"][self.kind]
        today = as_recorded(predicted[0], recorded)
        for ours, theirs in zip(leaves(today), leaves(recorded), strict=True):
            is_number = isinstance(theirs, float)
            assert ours == (pytest.approx(theirs, 1e-4, 1e-5) if is_number else theirs)


def ran(result):
    return [name for name, stage in result["stages"].items() if stage["state"] == "ran"]


def output(result, stage, name):
    return result["stages"][stage]["outputs"][name]


def leaves(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def as_recorded(today, recorded):
    if isinstance(recorded, dict):
        return {key: as_recorded(today[key], value) for key, value in recorded.items()}
    return today


@pytest.mark.parametrize("name", WITH_MODELS)
def test_a_workspace_opens_whole(name, tmp_path):
    """One run serves all these checks, since it takes far longer than any of them."""
    old, (pushes, files) = Released(name, tmp_path), WITH_MODELS[name]
    lines = command_lines(old.kind)
    assert "<h1>Blessed</h1>" in Path(old.command("report").json["report"]).read_text()
    evaluated = old.command(f"evaluate recipe.yaml {AS_EVALUATED_THEN.get(name, '')}").json
    results = {key: old.command(lines[key]).json for key in lines if key not in ("run", "prune")}
    results["run"] = old.run()
    run, runs = results["run"], [row for row in results["runs"] if row["version"]]

    assert [row["verdict"] for row in runs] == ["pushed"] * pushes
    assert results["trace"]["run"]["run"] == runs[-1]["run"]
    assert len(results["trace"]["files"]) == files
    assert results["report"]["report"] == runs[0]["report"]

    old.assert_answers_as_recorded(results["predict"])
    signatures = interface.signatures(tmp_path / "exported")
    assert interface.lost(old.recorded["signatures"][old.kind], signatures) == []
    in_service = runs[-1 if old.kind == "images" else 0]  # There, the second was rolled back.
    expected = pytest.approx(in_service["metrics"], rel=1e-4, abs=1e-5)
    assert as_recorded(results["export"]["metrics"], in_service["metrics"]) == expected
    if "test" not in run["examples"]:  # Beside a test split, `evaluate` scores val as well.
        assert as_recorded(evaluated["metrics"], in_service["metrics"]) == expected

    assert_splits_are_kept(old, results)
    # The gate compared the new model with the old one, on examples that neither was trained on.
    for comparison in run["evaluation"]["comparisons"]:
        assert (comparison["examples"] > 0, comparison["left_out"]) == (True, 0)
    if run["blessed"]:
        assert bool(run["withheld"]) == (old.kind == "images")  # There, the rollback holds.
    CHECKS.get(old.kind, lambda *_: None)(old, results)

    answers = old.command(lines["predict"]).json
    results["prune"] = old.command(lines["prune"]).json
    assert old.command(lines["predict"]).json == answers
    # The gate may judge again, since the versions that it compares with have changed.
    assert set(ran(old.run())) <= {"evaluator", "pusher"}
    assert_json_is_kept(old, {lines[key]: result for key, result in results.items()})


def assert_json_is_kept(old, results):
    recorded = old.recorded["json"][old.kind]
    if not results["run recipe.yaml"]["evaluation"]["comparisons"]:
        # The run gave the very model that is in service, which is compared with none.
        recorded["run recipe.yaml"]["evaluation"]["comparisons"] = {}
    fields = {line: interface.json_fields(result) for line, result in results.items()}
    lost = {line.partition(": ")[0].rpartition("/")[2] for line in interface.lost(recorded, fields)}
    assert lost - interface.named_in_changelog() == set()


def assert_splits_are_kept(old, results):
    now = Manifest.load(output(results["run"], "example_gen", "examples"))
    if old.kind == "records":
        assert results["run"]["examples"] == results["runs"][0]["data"]["sizes"]
        return
    splits = {row["path"]: row["split"] for row in now.rows("used", ["path", "split"])}
    first = {row["path"]: row["split"] for row in results["trace"]["files"]}
    before = old.recorded.get("splits", {}).get(old.kind, first)
    left_out = {row["path"] for row in now.rows("left_out", ["path"])}
    assert splits == {path: split for path, split in before.items() if path not in left_out}


def check_images(old, results):
    [explained] = old.command("predict data/red/1.jpg --explain reasons").json
    assert (explained["decision"], explained["abstained"]) == (explained["label"], None)
    assert Path(explained["heat_map"]).exists()
    with serving(cwd=old.folder) as client:
        photo = (old.folder / "data/red/1.jpg").read_bytes()
        [answer] = client.post("/predict", content=photo).json()
    assert answer["label"] == explained["label"]
    assert answer["score"] == pytest.approx(explained["score"])


def check_reviewed(old, results):
    labels = {row["path"]: row["label"] for row in results["inspect"]["images"]}
    assert (labels["green/misfiled.jpg"], "blue/1.jpg" in labels) == ("red", False)
    added = sorted(label for path, label in labels.items() if path.startswith("workspace:added/"))
    assert added == ["blue", "blue", "green", "green", "red", "red"]
    # The default reads more depths, and its model is judged against the one in service.
    [in_service] = (c for c in results["run"]["evaluation"]["comparisons"] if c["in_service"])
    assert (results["run"]["embedded"], in_service["version"]) == (len(labels), 2)
    earlier = old.command("run recipe.yaml --set model.depths=1 --until embedder").json
    assert earlier["embedded"] == 0
    # `tune` wrote this recipe, and `init` the other.
    assert "trainer" not in ran(old.run("tuned.yaml"))
    # That version has no record of its held-out photos, so they are scored again.
    assert not old.command("evaluate recipe.yaml --no-labels --version 2").json["drifted"]
    assert old.command("rollback 1").json["restores"] == 1
    old.command("rollback --release")


def check_boxes(old, results):
    """The workspace counted its boxes from 0 and kept difficult objects. Today's run doesn't."""
    inspected = results["inspect"]
    boxes = {row["path"]: row["boxes"] for row in inspected["images"]}
    assert [box["label"] for box in boxes["JPEGImages/0.jpg"]] == ["red", "green"]
    assert [box["label"] for box in boxes["JPEGImages/1.jpg"]] == ["blue"]
    assert boxes["JPEGImages/0.jpg"][0]["xmin"] == pytest.approx(3 / 64)
    assert inspected["repairs"]["difficult objects left out of val and test"] > 0
    [comparison] = results["run"]["evaluation"]["comparisons"]
    assert (comparison["version"], comparison["left_out"]) == (1, 0)
    assert old.splits("--set data.difficult=keep") == old.recorded["splits"]["boxes"]


CHECKS = {"images": check_images, "reviewed": check_reviewed, "boxes": check_boxes}


def test_a_rollback_still_holds_and_can_be_lifted(tmp_path):
    old = Released("d62ac0f/images", tmp_path)
    lifted = old.command("rollback --release").json
    assert interface.lost(old.recorded["json"]["rollback"], interface.json_fields(lifted)) == []
    back = old.command("rollback 2").json
    assert (lifted["version"], back["version"], back["restores"]) == (3, 4, 2)


@pytest.mark.parametrize("name", ["d62ac0f/interrupted", "52fd8fa/interrupted"])
def test_an_interrupted_training_resumes_or_starts_anew(name, tmp_path):
    done = Released(name, tmp_path).command("run recipe.yaml --resume --until trainer")
    with Path(output(done.json, "trainer", "model_run"), "log.csv").open() as log:
        assert [row["epoch"] for row in csv.DictReader(log)] == ["1", "2", "3", "4"]
    assert "Resuming in epoch 3" in done.stderr or "starts anew" in done.stderr


@pytest.mark.parametrize("name", ["d62ac0f/images", "52fd8fa/reviewed"])
def test_new_data_keeps_the_old_splits(name, tmp_path):
    old = Released(name, tmp_path)
    before = old.splits()
    shapes(tmp_path / "data", per_class=5, first=20)
    # Other shares, so that only what the workspace remembers can give the old splits.
    shares = {"train": 0.2, "val": 0.6, "test": 0.2}
    now = old.splits(" ".join(f"--set data.split.{name}={n}" for name, n in shares.items()))
    assert (len(now), {path: now[path] for path in before}) == (len(before) + 15, before)
