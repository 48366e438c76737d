"""Against a real API server, in a namespace that enforces the restricted Pod Security Standard."""

import json
import re
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from components.core.errors import CroplineError
from components.core.recipe import load_recipe
from components.core.recipe.cluster import Kubeflow, Pod
from pipelines.kubeflow import cluster, workers
from tests.cluster import control_plane, kubelet
from tests.cluster.pipelines_server import RUNNER
from tests.cluster.servers import output_of, succeeds
from tests.command import cropline, sets
from tests.data_sets import shapes
from tests.kubeflow_run import Run, local_settings
from tests.waiting import eventually

K8S = Path(__file__).parents[2] / "k8s"
FAULTS = Path(__file__).parents[1] / "pipelines/faults.py"
TWO = ["kubeflow.workers=2", f"train.callbacks=[{FAULTS}:Fault]", "checkpoints.minutes=0"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane.started(tmp_path_factory.mktemp("plane")) as found:
        found.kubectl("apply", "-k", K8S / "base")
        found.ours = found.kubeconfig("ours", found.kubectl("create", "token", "cropline").strip())
        yield found


@pytest.fixture(scope="module")
def node(plane):
    with kubelet.playing(plane) as found:
        yield found


def nothing_is_left(plane):
    return eventually(lambda: not plane.names("jobs,services,pods"), 150)


def run_in(root, plane, *settings):
    if not (root / "photos").exists():
        shapes(root / "photos")
    settings = [*local_settings(root), *TWO, *settings]
    return Run(root, root / "photos", *settings, environment={"KUBECONFIG": plane.ours})


@pytest.mark.parametrize(
    "path", sorted(K8S.rglob("kustomization.yaml")), ids=lambda p: p.parent.name
)
def test_a_kustomization_is_accepted_without_a_warning(plane, path):
    built = output_of("kustomize", "build", path.parent)
    flags = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    assert plane.kubectl("apply", *flags, "-f", "-", given=built).count("\n") == built.count(
        "\nkind: "
    )


def test_the_cronjobs_pod_is_admitted_and_its_recipe_loads(plane):
    built = output_of("kustomize", "build", K8S / "overlays/cronjob")
    plane.kubectl("apply", "-f", "-", given=built)
    job = json.loads(
        plane.kubectl(
            "create", "job", "x", "--from=cronjob/cropline", "--dry-run=server", "-o", "json"
        )
    )
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "x"},
        "spec": job["spec"]["template"]["spec"],
    }
    plane.kubectl("create", "--dry-run=server", "-f", "-", given=pod)
    del pod["spec"]["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        plane.kubectl("create", "--dry-run=server", "-f", "-", given=pod)
    sizes = {variable["name"]: variable for variable in pod["spec"]["containers"][0]["env"]}
    assert sizes.keys() >= Pod().environment.keys()
    assert (
        sizes["LOKY_MAX_CPU_COUNT"]["valueFrom"]["resourceFieldRef"]["resource"] == "requests.cpu"
    )
    assert load_recipe(K8S / "overlays/cronjob/recipe.yaml").data.path == "/data"


def test_the_job_that_makes_a_claim_writable_meets_the_baseline_standard(plane):
    plane.kubectl("create", "namespace", "baseline")
    plane.kubectl("label", "namespace", "baseline", "pod-security.kubernetes.io/warn=baseline")
    flags = "--namespace=baseline", "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    assert "created" in plane.kubectl("apply", *flags, "-f", K8S / "make-writable.yaml")


@pytest.mark.parametrize("wish", ["list secrets", "create pods", "delete persistentvolumeclaims"])
def test_our_account_may_do_no_more(plane, wish):
    assert not succeeds("kubectl", "--kubeconfig", plane.ours, "auth", "can-i", *wish.split())


@pytest.fixture(scope="module")
def trained(plane, node, tmp_path_factory):
    """The second worker of the first group is killed."""
    run = run_in(tmp_path_factory.mktemp("two"), plane)

    def fault(pod):
        is_first_group = len(node.pods) < 2
        return {"FAULT": "mid-epoch"} if is_first_group and pod.spec.hostname.endswith("-1") else {}

    node.extra_environment = fault
    done = run.until("pusher")
    node.extra_environment = lambda pod: {}
    return run, done


def test_two_pods_train_start_again_after_a_kill_and_leave_nothing(plane, node, trained):
    message = trained[1]["trainer"].stderr
    assert "Worker 1 failed: Error, exit status 137" in message
    assert "Resuming in epoch 2, after step 3" in message
    assert re.findall(r"^ {6}Epoch (\d)/3", message, re.MULTILINE) == ["1", "2", "3"]
    assert "on 2 x CPU on 2 workers" in message
    assert "Pushed as version 1" in trained[1]["pusher"].stderr
    pod = node.pods[0].spec
    [memory] = [m.name for m in pod.containers[0].volume_mounts if m.mount_path == "/dev/shm"]
    assert [v.empty_dir.medium for v in pod.volumes if v.name == memory] == ["Memory"]
    assert (len(node.pods), nothing_is_left(plane)) == (4, True)


def test_workers_that_find_no_node_end_the_stage_with_the_schedulers_reason(plane, node, tmp_path):
    run = run_in(tmp_path, plane, "kubeflow.gpus=8", "kubeflow.start_minutes=0.05")
    run.until("transform")
    assert kubelet.NO_ROOM in run.task("trainer", 1).stderr
    assert nothing_is_left(plane)

    # The launcher's pod is deleted, and its process gets no chance to clean up.
    run = run_in(tmp_path, plane, "kubeflow.gpus=8")
    run.until("transform")
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    security |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [{"name": "main", "image": "x", "securityContext": security}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "launcher"}, "spec": spec}
    uid = plane.kubectl("create", "-f", "-", "-o", "jsonpath={.metadata.uid}", given=pod)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        launcher = run.start("trainer", CROPLINE_POD_NAME="launcher", CROPLINE_POD_UID=uid)
        eventually(lambda: len(plane.names("jobs,services,pods")) == 5)
        (launcher.process.kill if ending == signal.SIGKILL else launcher.process.terminate)()
        assert launcher.wait().returncode == (143 if ending == signal.SIGTERM else -9)
        if ending == signal.SIGTERM:
            eventually(lambda: plane.names("jobs,services,pods") == ["pod/launcher"])
    plane.kubectl("delete", "pod", "launcher")
    assert nothing_is_left(plane)


@pytest.fixture(scope="module")
def runner_token(plane):
    """Kubeflow's own account. Of what the launcher uses, its role has all but events."""
    plane.kubectl("create", "serviceaccount", RUNNER)
    plane.kubectl("create", "role", RUNNER, "--verb=*", "--resource=jobs,services,pods,pods/log")
    account = f"--serviceaccount={control_plane.NAMESPACE}:{RUNNER}"
    plane.kubectl("create", "rolebinding", RUNNER, f"--role={RUNNER}", account)
    return plane.kubectl("create", "token", RUNNER).strip()


@pytest.fixture
def launch(plane, node, runner_token, monkeypatch):
    """Is the launcher under Kubeflow's account, with workers that end at once."""
    monkeypatch.setenv("KUBECONFIG", plane.kubeconfig("runner", runner_token))
    monkeypatch.setenv("CROPLINE_POD_ACCOUNT", RUNNER)
    for module in (cluster, workers):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.1)

    def run(start_minutes=1, **pod):
        stages = {"trainer": {"gpus": 0, "retries": 0, **pod}}
        settings = Kubeflow(image="x", workers=2, start_minutes=start_minutes, stages=stages)
        workers.train(settings, "run", ["cropline", "--version"], lambda: None)

    yield run
    assert nothing_is_left(plane)


def test_workers_get_the_launchers_account_and_the_pods_keys(plane, node, launch):
    plane.kubectl("create", "priorityclass", "urgent", "--value=77")
    launch(
        cpu="500m",
        limits={"cpu": 1, "memory": "5Gi"},
        labels={"team": "a"},
        annotations={"example.com/owner": "Pets & co"},
        priority_class="urgent",
    )
    pod = node.pods[-1]
    assert (pod.spec.service_account_name, pod.spec.priority) == (RUNNER, 77)
    assert pod.metadata.labels["team"] == "a"
    assert pod.metadata.annotations["example.com/owner"] == "Pets & co"
    [container] = pod.spec.containers
    assert container.resources.limits == {"cpu": "1", "memory": "5Gi"}
    assert {v.name: v.value for v in container.env}["CROPLINE_MEMORY_BYTES"] == str(5 << 30)


def test_the_launcher_outlasts_lost_answers_and_an_outage(
    plane, node, launch, runner_token, monkeypatch
):
    monkeypatch.setattr(cluster, "_RETRIES", cluster._RETRIES.new(backoff_factor=0))
    asked, before = Counter(), len(node.pods)

    def loses(method, path):
        asked[method, path] += 1
        if method == "GET" and "/jobs/" in path:  # For longer than one request is retried.
            return 2 <= asked[method, path] <= 12
        is_clean_up = method == "DELETE" and len(node.pods) > before
        return is_clean_up or asked[method, path] == 1

    with control_plane.behind_a_gateway(plane, runner_token, loses) as kubeconfig:
        monkeypatch.setenv("KUBECONFIG", kubeconfig)
        launch()
    assert len(node.pods) == before + 2
    assert {number for (method, _), number in asked.items() if method == "POST"} == {2}


def test_a_job_that_fails_before_its_pods_run_ends_the_wait(plane, launch):
    queue = {"kueue.x-k8s.io/queue-name": "gpus"}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(
            launch, gpus=1, gpu_resource="nvidia.com/mig-1g.10gb", labels=queue
        )
        eventually(lambda: len(plane.names("pods")) == 2)
        [job] = json.loads(plane.kubectl("get", "jobs", "-o", "json"))["items"]
        plane.kubectl("delete", plane.names("pods")[0], "--wait=false")
        with pytest.raises(CroplineError, match="failed"):
            waiting.result()
    assert queue.items() <= job["metadata"]["labels"].items()
    [container] = job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/mig-1g.10gb": "1"}


def test_a_job_without_pods_is_explained_though_events_are_forbidden(plane, launch):
    with pytest.raises(CroplineError, match=r"start_minutes.*get events"):
        launch(start_minutes=0.005, priority_class="absent")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(launch, start_minutes=0.1, priority_class="absent")
        [job] = eventually(lambda: plane.names("jobs"))
        plane.kubectl("patch", job, "--patch", '{"spec": {"suspend": true}}')
        with pytest.raises(CroplineError, match="suspended, as by Kueue"):
            waiting.result()


def test_a_named_context_counts_inside_a_pod_too(plane, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", plane.admin)
    assert cluster.Cluster(Kubeflow(context="test")).likely_account() == "cropline"


def test_a_commands_job_takes_an_account_that_exists(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", plane.admin)
    plane.kubectl("create", "namespace", "stock")
    plane.kubectl("create", "serviceaccount", RUNNER, "--namespace=stock")
    assert cluster.Cluster(Kubeflow(namespace="stock")).likely_account() == RUNNER
    assert cluster.Cluster(Kubeflow()).likely_account() == "cropline"


def test_the_first_task_finds_that_the_account_may_not_make_jobs(plane, tmp_path):
    other = plane.kubeconfig("other", plane.kubectl("create", "token", "default").strip())
    message = run_in(tmp_path, plane).task("check", 1, KUBECONFIG=other).stderr
    assert 'cannot create resource "jobs"' in message


def test_workspace_commands_reach_the_cluster_and_bring_files_home(plane, node, trained, tmp_path):
    run = trained[0]

    def there(*arguments, **options):
        where = "--cluster", "photos", *sets(*local_settings(run.root))
        return cropline(*arguments, *where, cwd=tmp_path, KUBECONFIG=plane.admin, **options)

    assert [(row["run"], row["verdict"]) for row in there("runs", "--json").json] == [
        (run.id, "pushed")
    ]
    there("report", "-o", "r.html")
    assert "<h1>In service as version 1</h1>" in (tmp_path / "r.html").read_text()
    found = there("export", "-o", "home", "--json").json
    assert found["files"][0] == str(tmp_path / "home")
    [answer] = cropline(
        "predict", run.root / "photos/red/0.jpg", "--model", "home", "--json", cwd=tmp_path
    ).json
    assert answer["label"] == "red"
    assert "no whole earlier version" in there("rollback", status=2).stderr
    assert "Versions kept: 1" in there("prune", "--dry-run").stdout
    assert nothing_is_left(plane)


def test_submit_waits_and_exits_as_run_would(plane, node, trained, backend, tmp_path):
    root = shutil.copytree(trained[0].root, tmp_path / "copy")
    settings = [*local_settings(root), *TWO, "gate.min.accuracy=1.1"]

    def perform(found):
        run = Run(
            root,
            root / "photos",
            *settings,
            environment={"KUBECONFIG": plane.ours},
            run=found["run_id"],
        )
        run.id = found["run_id"]
        run.until("evaluator")
        run.refusal()
        found["state"] = "FAILED"

    backend.on_get_run = perform
    arguments = "submit", root / "photos", *sets(*settings), "--wait", "--json"
    done = cropline(*arguments, cwd=root, status=3, KUBECONFIG=plane.admin)
    assert "is below gate.min.accuracy" in done.stderr
    assert (done.json["blessed"], done.json["state"]) == (False, "FAILED")
