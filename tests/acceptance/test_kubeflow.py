"""`make test-kubeflow`: six runs on a real Kubeflow.

A run spends most of its time waiting for pods, so the stories below go on at once, each in a thread
and a workspace of its own.

It needs `kubectl`, and takes `NAMESPACE`, and a token in `CROPLINE_KFP_TOKEN`. The nodes pull
`postgres:17`, and one pod reads Kubeflow's `metadata-grpc-service`. All that it makes is named
`cropline-test-...` and is deleted at the end, but Kubeflow keeps the runs' logs.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from components.core.stages import STAGES
from tests.acceptance.installation import IN_THE_CLUSTER, Installation
from tests.acceptance.project import Project, ended
from tests.cluster.servers import output_of
from tests.command import installed, sets
from tests.data_sets import FROZEN, QUICK, shapes, write

RUNNING = "--field-selector=status.phase=Running"
FAILED = "--field-selector=status.phase=Failed"


def a_run_publishes_the_model_of_a_local_run_and_the_next_trains_nothing(site, local):
    project = Project(site, "new")
    first, messages = ended(project.start_run(*FROZEN))
    second = project.start_run(*FROZEN)

    assert list(site.task_pods(first["run"])) == ["check", *STAGES, "announce"]
    [sent] = site.messages(first["run"])
    assert (sent["outcome"], sent["result"]["metrics"]) == ("pushed", first["metrics"])
    assert all(f"{stage}: succeeded" in messages for stage in STAGES), messages
    assert (first["state"], first["blessed"], project.versions()) == ("SUCCEEDED", True, [1])
    assert first["examples"] == local.result()["examples"]
    assert first["metrics"] == pytest.approx(local.result()["metrics"], abs=1e-4)
    words = site.in_shell(*IN_THE_CLUSTER, "artifacts", first["run"])
    shown = json.loads(output_of(*words, input=""))
    assert shown["system.Metrics"]["accuracy"] == first["metrics"]["accuracy"]
    assert "confusionMatrix" in shown["system.ClassificationMetrics"]
    assert shown["system.HTML"]["display_name"] == "report"
    assert shown["system.Model"]["path"] == f"{project.workspace}/serving/1"
    project.cropline("export", "--cluster", "recipe.yaml", "-o", "model")
    assert list((project.folder / "model").rglob("saved_model.pb"))

    again, messages = ended(second)
    others = [stage for stage in STAGES if stage not in ("embedder", "trainer")]
    assert list(site.task_pods(again["run"])) == ["check", *others, "announce"]
    assert not site.messages(again["run"])
    assert "trainer: succeeded" not in messages
    assert (again["metrics"], project.versions()) == (first["metrics"], [1])


def with_a_model(site, local, workspace):
    local.result()
    return Project(site, workspace, trained=site.folder / "workspace")


def bad_data_fails_the_run_in_the_validator_with_its_reason(site, local):
    project = with_a_model(site, local, "bad")
    empty_files = {f"red/bad{n}.jpg": b"" for n in range(9)}
    site.put(write(project.folder / "more", empty_files), project.data)
    result, messages = ended(project.start_run(*FROZEN), 2)
    *_, (task, pod), _ = site.task_pods(result["run"]).items()
    [sent] = site.messages(result["run"])
    assert (task, sent["outcome"]) == ("validator", "stopped")
    for text in (messages, site.log(pod), sent["text"]):
        assert "audit.max_quarantined" in text
    project.cropline("report", "--cluster", "recipe.yaml", "-o", "stopped.html")
    assert "bad0.jpg" in (project.folder / "stopped.html").read_text()
    assert project.versions() == [1]


def a_deleted_trainer_resumes_and_its_refused_model_fails_the_run(site, local):
    project = with_a_model(site, local, "refused")
    long_enough = "train.epochs=100", "train.early_stopping=false"
    command = project.start_run(*QUICK, *long_enough, "gate.min.accuracy=1.1")
    [run] = site.awaited(project.runs)

    def training():
        assert command.poll() is None, command.stderr.read()
        pod = site.task_pods(run, RUNNING).get("trainer")
        return pod if pod and "Epoch 3/" in site.log(pod) else None

    site.kubectl("delete", "pod", deleted := site.awaited(training))
    result, messages = ended(command, 3)
    pods = site.task_pods(run)
    assert pods["trainer"] != deleted
    assert int(re.search(r"Resuming in epoch (\d+)", site.log(pods["trainer"]))[1]) >= 3
    [sent] = site.messages(run)
    for text in (messages, site.log(pods["refused"]), sent["text"]):
        assert "is below gate.min.accuracy" in text
    assert (result["blessed"], project.versions()) == (False, [1])


def a_pod_that_is_killed_for_its_memory_is_announced(site, local):
    project = with_a_model(site, local, "killed")
    too_little = "kubeflow.stages.example_gen={memory: 64Mi, limits: {memory: 64Mi}, retries: 0}"
    result, _ = ended(project.start_run(*FROZEN, too_little), 1)
    [sent] = site.messages(result["run"])
    assert (result["state"], sent["outcome"]) == ("FAILED", "failed")
    assert "A pod was killed" in sent["text"]
    pods = site.pods(f"--selector=pipeline/runid={result['run']}", FAILED)
    assert ["OOMKilled" in json.dumps(pod["status"]) for pod in pods] == [True]  # No retry.


def a_schedule_trains_on_new_photos_with_two_workers_and_the_server_follows(site, local):
    project = with_a_model(site, local, "workspace")  # The one that k8s/overlays/serve names.
    # This run has the account of k8s/base, and the others have Kubeflow's.
    settings = sets(*QUICK, "kubeflow.workers=2", f"kubeflow.service_account={site.name}")
    site.put(shapes(project.folder / "more", per_class=5, first=25), project.data)
    project.cropline("schedule", "recipe.yaml", *settings, "--cron", "* * * * *")
    site.serve()
    words = site.in_shell(*IN_THE_CLUSTER, "answers", f"{site.name}-serve", "2")
    client = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    site.undo.callback(client.kill)
    [run] = site.awaited(project.runs)
    [schedule] = project.cropline("schedule", "recipe.yaml", *settings, "--cron", "0 3 29 2 *")
    assert schedule["cron"] == "0 3 29 2 *"

    def workers():
        assert project.client.get_run(run).state != "FAILED"
        pods = site.pods("--selector=batch.kubernetes.io/job-completion-index", RUNNING)
        return sum(pod["spec"]["serviceAccountName"] == site.name for pod in pods) == 2

    site.awaited(workers)
    assert project.service.follow(run) == ("SUCCEEDED", [])
    pods = site.task_pods(run)
    log = site.log(pods["trainer"])
    assert "Started 2 workers" in log
    assert "All workers start again" not in log
    words = site.in_shell("cropline", "outcome", run, "--workspace", project.workspace)
    examples = json.loads(output_of(*words, input=""))["result"]["examples"]
    assert sum(examples.values()) == sum(local.result()["examples"].values()) + 15
    assert (project.runs(), project.versions()) == ([run], [1, 2])
    [sent] = site.messages(run)
    assert (sent["outcome"], sent["result"]["examples"]) == ("pushed", examples)
    assert ended(client)[0].keys() == {"1", "2"}


STORIES = (
    a_pod_that_is_killed_for_its_memory_is_announced,
    bad_data_fails_the_run_in_the_validator_with_its_reason,
    a_deleted_trainer_resumes_and_its_refused_model_fails_the_run,
    a_schedule_trains_on_new_photos_with_two_workers_and_the_server_follows,
    a_run_publishes_the_model_of_a_local_run_and_the_next_trains_nothing,
)


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Starts the stories that pytest has selected."""
    names = [os.getenv(f"CROPLINE_TEST_{key}") for key in ("HOST", "CONTEXT", "IMAGE", "NAMESPACE")]
    if not all(names):
        pytest.exit("Name your Kubeflow: make test-kubeflow HOST=... CONTEXT=... IMAGE=...", 2)
    site = Installation(tmp_path_factory.mktemp("kubeflow"), *names)
    shapes(site.folder / "photos")
    stories = [item.callspec.params["story"] for item in request.session.items]
    with ThreadPoolExecutor(len(stories) + 1) as threads, site.undo:
        words = "run", "photos", *sets(*FROZEN), "--json"
        local = threads.submit(lambda: installed(*words, cwd=site.folder).json)
        site.set_up()
        yield {story: threads.submit(story, site, local) for story in stories}
        site.is_ending.set()


@pytest.mark.parametrize("story", STORIES)
def test_on_kubeflow(started, story):
    started[story].result()
