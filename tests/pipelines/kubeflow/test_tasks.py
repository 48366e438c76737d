"""Kubeflow runs, with each task a local process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from components.core.artifacts import card
from tests.command import cropline, sets
from tests.data_sets import QUICK, inspected, shapes, write
from tests.kubeflow_run import Run, local_settings
from tests.waiting import eventually
from tests.webhook import ON_KUBEFLOW, SECRET, listening

pytestmark = pytest.mark.slow


def run_in(root, *settings, **parameters):
    return Run(root, root / "photos", *local_settings(root), *ON_KUBEFLOW, *settings, **parameters)


@pytest.fixture(scope="module", autouse=True)
def hook():
    """Each task has its address, as it would from the Secret."""
    with listening() as hook, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORTER_HOOK", hook.address)
        yield hook


def announced(run, hook):
    """Runs the exit handler, and returns its messages."""
    assert SECRET not in run.task("announce").stderr
    return hook.taken()


@pytest.fixture(scope="module")
def first(hook, tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    shapes(root / "photos")
    run = run_in(root)
    return run, run.until("pusher")


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first[0].root, tmp_path / "copy")


def test_the_tasks_push_a_model_and_give_kubeflow_its_metrics_matrix_and_report(first):
    run, done = first
    assert "Pushed as version 1" in done["pusher"].stderr
    assert "absl" not in done["trainer"].stderr
    shown = {k: v["artifacts"][0] for k, v in run.outputs("evaluator")["artifacts"].items()}
    assert (shown["metrics"]["metadata"]["accuracy"], shown["metrics"]["metadata"]["blessed"]) == (
        1,
        1,
    )
    matrix = shown["confusion"]["metadata"]["confusionMatrix"]
    assert [spec["displayName"] for spec in matrix["annotationSpecs"]] == ["blue", "green", "red"]
    val = [
        row["label"] for row in inspected(run.root / "photos")["images"] if row["split"] == "val"
    ]
    sizes = [val.count(name) for name in ("blue", "green", "red")]
    assert [row["row"] for row in matrix["rows"]] == np.diag(sizes).tolist()
    assert "<h1>Blessed</h1>" in (run.folder("evaluator") / "report").read_text()


def test_the_pushed_model_is_a_model_artifact_that_says_where_it_is(first):
    run = first[0]
    declared = run.spec["components"]["comp-pusher"]["outputDefinitions"]["artifacts"]["model"]
    assert declared["artifactType"]["schemaTitle"] == "system.Model"
    outputs = run.outputs("pusher")
    [shown] = outputs["artifacts"]["model"]["artifacts"]
    facts = shown["metadata"]
    assert (facts["version"], facts["accuracy"]) == (1, 1)
    assert facts["path"] == str(run.root / "workspace/serving/1")
    assert None not in facts.values()  # Kubeflow's launcher fails on one.
    assert json.loads(Path(shown["uri"]).read_text()) == facts
    assert outputs["parameterValues"] == {"refused": False}


def test_the_exit_handler_announces_a_push_once_and_nothing_holds_the_address(first, hook):
    run, done = first
    [message] = announced(run, hook)
    assert (message["outcome"], message["result"]["run"]) == ("pushed", run.id)
    assert message["result"]["metrics"]["accuracy"] == 1
    assert not announced(run, hook)
    assert not any(SECRET in task.stderr for task in done.values())
    for path in filter(Path.is_file, run.root.rglob("*")):
        assert SECRET.encode() not in path.read_bytes(), path


def test_the_exit_handler_announces_a_killed_pod_and_frees_the_workspace(root, hook):
    run = run_in(root, "audit.max_quarantined=0.5")
    run.until("example_gen")
    works = (
        "import time, components.validator.executor as e\n"
        "e.audit_manifest = lambda *_: (open('works', 'w'), time.sleep(600))"
    )
    write(root / "workspace/outcomes", {f"{run.id}.json": '{"status": 143, "message": "Earlier"}'})
    pod = run.start("validator", prelude=works)
    eventually((root / "workspace/works").exists)
    pod.process.kill()
    pod.wait()
    [message] = announced(run, hook)
    assert (message["outcome"], list(message["result"]["stages"])) == ("failed", ["example_gen"])
    assert "was killed or couldn't start, in validator" in message["text"]
    cropline("prune", cwd=root)


def test_a_run_can_be_retried_after_its_exit_handler_has_turned_to_mlflow(root, hook):
    run = run_in(root, "tracking.mlflow={uri: 'http://127.0.0.1:9', model: sorter}")
    run.task("check")
    without_server = "import sys; sys.modules['pipelines.announcing.mlflow_server'] = None"
    run.task("announce", prelude=without_server)
    hook.taken()
    run.task("example_gen")


def test_the_exit_handler_needs_no_workspace(root, hook):
    [message] = announced(run_in(root, "kubeflow.workspace=/proc/w"), hook)
    assert "Let user 1000 or group 1000 write" in message["text"]


def test_a_local_run_shares_the_cache_and_the_lineage(first, root):
    found = cropline("run", "photos", *sets(*QUICK), "--json", cwd=root).json
    assert {stage["state"] for stage in found["stages"].values()} == {"cached"}
    assert cropline("runs", "--json", cwd=root).json[1]["run"] == first[0].id


def test_a_refusal_needs_no_trainer_and_fails_the_run_after_its_report_each_time(root, hook):
    run = run_in(root, overrides=["gate.min.accuracy=1.1"])
    assert "trainer" not in run.until("evaluator")
    assert "<h1>Not blessed</h1>" in (run.folder("evaluator") / "report").read_text()
    assert "is below gate.min.accuracy" in run.refusal()
    assert "is below gate.min.accuracy" in run.task("refused", 3).stderr
    outcome = cropline("outcome", run.id, "--workspace", "workspace", "--json", cwd=root).json
    assert (outcome["status"], outcome["result"]["blessed"]) == (3, False)
    [message] = announced(run, hook)
    assert message["outcome"] == "refused"
    assert "is below gate.min.accuracy" in message["text"]


def test_a_run_that_leaves_a_damaged_model_in_service_fails_in_its_pusher(root, hook):
    held = {card.FILE: "damaged", f"{card.EXTRA}/release.json": '{"restores": 1}'}
    write(shutil.copytree(root / "workspace/serving/1", root / "workspace/serving/2"), held)
    run = run_in(root)
    run.until("evaluator")
    for _attempt in range(2):
        assert "serving/2 is damaged" in run.task("pusher", 1).stderr
    [message] = announced(run, hook)
    assert message["outcome"] == "failed"
    assert "The model in service can't be used" in message["text"]


def test_a_pipeline_without_the_task_for_refusals_fails_in_its_pusher(root):
    run = run_in(root, overrides=["gate.min.accuracy=1.1"])
    del run.spec["components"]["comp-pusher"]["outputDefinitions"]
    run.until("evaluator")
    assert "is below gate.min.accuracy" in run.task("pusher", 3).stderr


@pytest.mark.long
def test_a_doubtful_reading_stops_example_gen_with_its_choices(tmp_path):
    write(shapes(tmp_path / "photos", per_class=5), {"Red/0.jpg": None})
    run = run_in(tmp_path)
    run.task("check")
    assert "--set 'data.rename={Red: red}'" in run.task("example_gen", 2).stderr


def test_a_retry_repeats_a_fault_of_the_data_without_working(root, hook):
    write(root / "photos", {f"red/bad{n}.jpg": b"" for n in range(9)})
    run = run_in(root)
    run.until("example_gen")
    assert "[2/6]" in (message := run.task("validator", 2).stderr)
    again = run.task("validator", 2).stderr
    assert "past audit.max_quarantined" in again
    assert "[2/6]" not in again
    assert message.endswith(again)
    [sent] = announced(run, hook)
    assert sent["outcome"] == "stopped"
    assert "past audit.max_quarantined" in sent["text"]
    cropline("prune", cwd=root)


def test_the_lease_lasts_from_task_to_task_and_too_little_new_data_trains_nothing(root, hook):
    shapes(root / "photos", per_class=2, first=50)
    run = run_in(root, "retrain.min_new_examples=20")
    assert "trainer" not in run.until("evaluator")
    assert f"in use by the Kubeflow run {run.id}" in cropline("prune", cwd=root, status=1).stderr
    assert run.id in run_in(root).task("check", 1).stderr
    assert "Not training yet" in run.task("pusher").stderr
    [shown] = run.outputs("pusher")["artifacts"]["model"]["artifacts"]
    assert shown["metadata"] == {"display_name": "no model pushed", "in_service": 0}
    assert not announced(run, hook)
    cropline("prune", cwd=root)


@pytest.mark.parametrize(
    ("settings", "parameters", "message"),
    [
        ([], {"data_path": "absent"}, "/volume/absent doesn't exist"),
        ([], {"overrides": ["kubeflow.gpus=4"]}, "kubeflow.gpus shapes the pods"),
        (["model.backbone=ResNet5"], {}, "Did you mean ResNet50?"),
        (["model.backbone=net.py:build"], {}, "/code/net.py doesn't exist"),
        (["kubeflow.workspace=/proc/w"], {}, "Let user 1000 or group 1000 write"),
    ],
)
def test_the_first_task_finds_what_would_fail_later(root, settings, parameters, message):
    assert message in run_in(root, *settings, **parameters).task("check", 2).stderr


def test_the_first_task_starts_no_sqlite_where_nodes_share_no_locks(first, root):
    def mounted(options):
        mounts = [("/dev/sda", "/", "ext4", "rw"), ("server:/work", str(root), "nfs", options)]
        return (
            "import collections, psutil\n"
            "Mount = collections.namedtuple('Mount', 'device mountpoint fstype opts')\n"
            f"psutil.disk_partitions = lambda all: [Mount(*mount) for mount in {mounts}]"
        )

    assert "(nolock)" in run_in(root).task("check", prelude=mounted("rw,nolock")).stderr
    shutil.rmtree(root / "workspace")
    run_in(root).task("check", 2, prelude=mounted("rw,nolock"))
    assert not (root / "workspace/metadata.sqlite").exists()
    assert "SQLite" not in run_in(root).task("check", prelude=mounted("local_lock=none")).stderr


def test_a_trainer_that_was_promised_a_gpu_stops_without_one(root):
    run = run_in(root, "kubeflow.gpus=1", "seed=1")
    run.until("transform")
    assert "asks for 1 GPU, but TensorFlow finds none" in run.task("trainer", 1).stderr
