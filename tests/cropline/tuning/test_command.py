"""`cropline tune`, with real trials."""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
import yaml
from PIL import Image

from components.core.recipe import load_recipe
from cropline.tuning.running import TrialRunner
from pipelines.kubeflow import outcomes
from pipelines.workspace import Workspace
from tests.command import Started, cropline, sets
from tests.data_sets import COLOURS, FROZEN, shapes
from tests.kubeflow_run import Run
from tests.record_sets import houses, write_records

pytestmark = pytest.mark.slow
SETTINGS = [*FROZEN, "tune.trials=6", "audit.max_near_duplicates=1", "audit.max_leaks=1"]


def findings(result):
    keys = "settings", "state", "metrics", "examples", "within_chance"
    return [[trial[key] for key in keys] for trial in result["trials"]]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    root = tmp_path_factory.mktemp("tuned")
    for split, first in (("train", 0), ("val", 20), ("test", 40)):
        shapes(root / "photos" / split, 20 if split == "train" else 6, first)
    return root, cropline("tune", "photos", "--minutes", 5, "--json", *sets(*SETTINGS), cwd=root)


def test_it_writes_a_table_a_plot_and_a_recipe_and_pushes_nothing(tuned):
    root, done = tuned
    trials = done.json["trials"]
    assert [trial["state"] for trial in trials] == ["done"] * 6
    assert (trials[0]["settings"], trials[0]["examples"]) == ({}, 78)
    assert trials[0]["metrics"]["accuracy"] > 0.9
    assert "within chance" in done.stderr
    assert Image.open(done.json["plot"]).format == "PNG"
    assert yaml.safe_load(Path(done.json["recipe"]).read_text())["data"] == {"path": "photos"}
    assert not (root / "workspace/serving").exists()
    assert cropline("runs", "--json", cwd=root).json == []


def test_a_second_search_leaves_a_recipe_that_was_edited(tuned, tmp_path):
    edited = (tuned[0] / "tuned.yaml").read_text() + "seed: 7\n"
    (tmp_path / "tuned.yaml").write_text(edited)
    done = cropline("tune", tuned[0] / "photos", *sets(*SETTINGS), cwd=tmp_path, status=2)
    assert "tuned.yaml exists" in done.stderr
    assert (tmp_path / "tuned.yaml").read_text() == edited


def test_the_recipes_run_embeds_only_the_test_split_and_runs_can_be_compared(tuned, tmp_path):
    root = shutil.copytree(tuned[0], tmp_path / "moved")
    first = cropline("run", "tuned.yaml", "--json", cwd=root).json
    assert (first["embedded"], first["stages"]["transform"]["state"]) == (18, "cached")
    assert "Would more labels help?" in Path(first["report"]).read_text()

    worse = sets("train.class_weights={red: 0}", "model.regularization=2")
    second = cropline("run", "tuned.yaml", "--json", *worse, cwd=root, status=3).json["run"]
    result = cropline("runs", "--compare", 1, second, "--json", cwd=root).json
    assert result["settings"] == {
        "model.regularization": [None, 2],
        "train.class_weights": ["auto", None],
        "train.class_weights.red": [None, 0],
    }
    assert result["metrics"]["accuracy"][0] == first["metrics"]["accuracy"]
    assert next(iter(result["recall"].items())) == ("red", [1, 0])
    assert (
        "recall of the classes that moved"
        in cropline("runs", "--compare", 1, second, cwd=root).stdout
    )
    assert (
        "no run nothing" in cropline("runs", "--compare", 1, "nothing", cwd=root, status=2).stderr
    )


def test_other_test_labels_change_nothing_also_on_kubeflow(tuned, tmp_path):
    photos = shutil.copytree(tuned[0] / "photos", tmp_path / "photos")
    names = list(COLOURS)
    for name, other in zip(names, names[1:] + names[:1], strict=True):
        for path in list((photos / "test" / name).glob("[0-9]*.jpg")):
            path.rename(photos / "test" / other / f"{name}-{path.name}")
    where = "kubeflow={image: x, gpus: 0}", f"kubeflow.workspace={tmp_path}/workspace"
    run = Run(tmp_path, photos, *SETTINGS, *where, tunes=True)
    assert list(run.spec["root"]["dag"]["tasks"]) == ["tune"]
    run.task("tune")
    result = outcomes.load(Workspace(tmp_path / "workspace"), run.id).result
    assert findings(result) == findings(tuned[1].json)
    assert "within chance" in (run.folder("tune") / "report").read_text()


def test_without_a_test_split_no_trial_is_scored_on_val(tuned, tmp_path):
    photos = shutil.copytree(tuned[0] / "photos", tmp_path / "photos")
    shutil.rmtree(photos / "test")
    recipe, workspace = load_recipe(photos, FROZEN), Workspace(tmp_path / "workspace")
    workspace.prepare(recipe)
    names = TrialRunner(workspace, recipe).score(recipe, None).scores.index
    assert [name.partition("/")[0] for name in names] == ["train"] * 60


@pytest.mark.long
def test_records_go_on_after_a_kill_and_past_a_failure_and_the_run_trains_no_more(tmp_path):
    write_records(tmp_path / "houses.tfrecord", houses(300))
    recipe = {
        "data": {"path": "houses.tfrecord"},
        "outputs": {"price": "regression"},
        "train": {"epochs": 8, "learning_rate": 1e-5},
        "tune": {"space": {"train.learning_rate": [-1, 0.01]}},
    }
    (tmp_path / "houses.yaml").write_text(yaml.safe_dump(recipe))
    killed = Started("tune", "houses.yaml", cwd=tmp_path)
    while "your recipe: mse" not in killed.stderr:
        assert killed.returncode is None, killed.stderr
        time.sleep(0.05)
    workers = psutil.Process(killed.process.pid).children()
    os.kill(killed.process.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(workers, 60)
    assert workers
    assert not alive

    done = cropline("tune", "houses.yaml", "-o", "best.yaml", "--json", cwd=tmp_path)
    own, failed, fast = done.json["trials"]
    assert done.stderr.count("(tried before)") == 1
    assert (failed["state"], own["within_chance"], fast["chosen"]) == ("failed", False, True)
    assert "train.learning_rate should be greater than 0" in failed["reason"]
    run = cropline("run", "best.yaml", "--json", cwd=tmp_path)
    assert "This training had finished" in run.stderr
    # With no test split, the trials were scored on a part of train, and the run on val.
    assert fast["examples"] == pytest.approx(run.json["examples"]["train"] / 7, abs=1)
    assert run.json["metrics"]["mse"] == pytest.approx(fast["metrics"]["mse"], rel=0.5)
    assert done.json["has_test_split"] is False
    assert not Workspace(tmp_path / "workspace").mark.revisions  # Records need no hub.
