"""`make test-kubeflow`: five runs on a real Kubeflow, one after the other in one workspace."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from components.core.stages import STAGES
from tests.acceptance.installation import PATIENCE_SECONDS, awaited, installed
from tests.cluster.servers import output_of
from tests.command import sets
from tests.data_sets import FROZEN, QUICK, shapes, write

IN_THE_CLUSTER = "python3", "-c", Path(__file__).with_name("in_the_cluster.py").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    names = [os.getenv(f"CROPLINE_TEST_{key}") for key in ("HOST", "CONTEXT", "IMAGE", "NAMESPACE")]
    if not all(names):
        pytest.exit("Name your Kubeflow: make test-kubeflow HOST=... CONTEXT=... IMAGE=...", 2)
    with installed(tmp_path_factory.mktemp("kubeflow"), *names) as installation:
        installation.put(shapes(installation.folder / "photos"))
        yield installation


def ended(command, status):
    command.process.join(PATIENCE_SECONDS)
    assert command.returncode == status, command.stderr
    return json.loads(command.stdout)


def version_in_service(site):
    words = "ls", "/volume/workspace/serving"
    names = site.kubectl("exec", f"deployment/{site.name}-serve", "--", *words).split()
    return max(int(name) for name in names if name.isdigit())


@pytest.fixture(scope="module")
def first(site):
    """The first run, and a server for its model."""
    command = site.submit(*FROZEN)
    local = site.cropline("run", "recipe.yaml", *sets(*FROZEN, "metadata=null"), "--json").json
    result = ended(command, 0)
    objects = site.objects("overlays/serve")
    [server] = (each for each in objects if each["kind"] == "Deployment")
    server["spec"]["template"]["spec"]["containers"][0]["resources"] = {}  # For a small cluster.
    site.apply(objects)
    site.wait_for(f"deployment/{site.name}-serve")
    return command, result, local


def test_a_run_publishes_the_model_of_a_local_run_and_shows_its_artifacts(site, first):
    command, result, local = first
    assert list(site.task_pods(command.run)) == ["check", *STAGES]
    assert all(f"{stage}: succeeded" in command.stderr for stage in STAGES), command.stderr
    assert (result["state"], result["blessed"], version_in_service(site)) == ("SUCCEEDED", True, 1)
    assert result["examples"] == local["examples"]
    assert result["metrics"] == pytest.approx(local["metrics"], abs=1e-4)

    shown = json.loads(output_of(*site.in_shell(*IN_THE_CLUSTER, "artifacts", command.run)))
    assert shown["system.Metrics"]["accuracy"] == result["metrics"]["accuracy"]
    assert "confusionMatrix" in shown["system.ClassificationMetrics"]
    assert shown["system.HTML"]["display_name"] == "report"
    assert shown["system.Model"]["path"] == "/volume/workspace/serving/1"


def test_unchanged_data_starts_no_embedder_and_no_trainer(site, first):
    command = site.submit(*FROZEN)
    site.cropline("export", "--cluster", "recipe.yaml", "-o", "model")
    assert list((site.folder / "model").rglob("saved_model.pb"))
    result = ended(command, 0)
    others = [stage for stage in STAGES if stage not in ("embedder", "trainer")]
    assert list(site.task_pods(command.run)) == ["check", *others]
    assert "trainer: succeeded" not in command.stderr
    assert (result["metrics"], version_in_service(site)) == (first[1]["metrics"], 1)


def test_bad_data_fails_the_run_in_the_validator_with_its_reason(site, first, tmp_path):
    site.put(write(tmp_path, {f"red/bad{n}.jpg": b"" for n in range(9)}))
    try:
        ended(command := site.submit(*FROZEN), 2)
    finally:
        output_of(*site.in_shell("sh", "-c", "rm /volume/photos/red/bad*"))
    *_, (task, pod) = site.task_pods(command.run).items()
    assert task == "validator"
    for text in (command.stderr, site.log(pod)):
        assert "audit.max_quarantined" in text
    site.cropline("report", "--cluster", "recipe.yaml", "-o", "stopped.html")
    assert "bad0.jpg" in (site.folder / "stopped.html").read_text()
    assert version_in_service(site) == 1


def test_a_deleted_trainer_resumes_and_its_refused_model_fails_the_run(site, first):
    long_enough = "train.epochs=150", "train.early_stopping=false"
    command = site.submit(*QUICK, *long_enough, "gate.min.accuracy=1.1")

    def training():
        assert command.returncode is None, command.stderr
        pod = site.task_pods(command.run).get("trainer")
        return pod if pod and "Epoch 3/" in site.log(pod) else None

    deleted = awaited(training)["metadata"]["name"]
    site.kubectl("delete", "pod", deleted)
    assert ended(command, 3)["blessed"] is False
    pods = site.task_pods(command.run)
    assert pods["trainer"]["metadata"]["name"] != deleted
    assert int(re.search(r"Resuming in epoch (\d+)", site.log(pods["trainer"]))[1]) >= 3
    for text in (command.stderr, site.log(pods["refused"])):
        assert "is below gate.min.accuracy" in text
    assert version_in_service(site) == 1


def test_a_schedule_trains_on_new_photos_with_two_workers_and_the_server_follows(
    site, first, tmp_path
):
    site.put(shapes(tmp_path, per_class=5, first=25))
    words = site.in_shell(*IN_THE_CLUSTER, "answers", f"{site.name}-serve", "2")
    client = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    site.undo.callback(client.kill)
    # This run has the account of k8s/base, and the others had Kubeflow's.
    settings = sets(*QUICK, "kubeflow.workers=2", f"kubeflow.service_account={site.name}")
    earlier = {run.run_id for run in site.runs()}
    site.cropline("schedule", "recipe.yaml", *settings, "--cron", "* * * * *")
    [run] = awaited(lambda: {run.run_id for run in site.runs()} - earlier)
    awaited(lambda: site.task_pods(run))
    site.cropline("schedule", "recipe.yaml", *settings, "--cron", "0 3 29 2 *")

    def workers():
        assert site.client.get_run(run).state != "FAILED"
        pods = site.pods("batch.kubernetes.io/job-completion-index,cropline/group")
        ours = [pod for pod in pods if pod["spec"]["serviceAccountName"] == site.name]
        return ours if [pod["status"]["phase"] for pod in ours] == ["Running"] * 2 else None

    assert len({pod["metadata"]["ownerReferences"][0]["uid"] for pod in awaited(workers)}) == 1
    assert site.service.follow(run) == ("SUCCEEDED", [])
    log = site.log(site.task_pods(run)["trainer"])
    assert "Started 2 workers" in log
    assert "All workers start again" not in log
    newest = site.cropline("runs", "--cluster", "recipe.yaml", "--json").json[0]
    print(newest)
    assert newest["run"] == run
    assert version_in_service(site) == 2
    assert json.loads(client.communicate(timeout=PATIENCE_SECONDS)[0]).keys() == {"1", "2"}
    [schedule] = site.cropline("schedule", "recipe.yaml", "--list", "--json").json
    assert schedule["cron"] == "0 3 29 2 *"
