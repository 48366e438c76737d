import json
import os
import subprocess
import sys

import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.core.stages import STAGES
from cropline import recipes
from pipelines.kubeflow.compiler import warn_of_unused_keys
from pipelines.kubeflow.plan import Plan
from tests.command import cropline, sets
from tests.data_sets import write
from tests.kubeflow_run import compiled
from tests.webhook import NOTIFY, ON_KUBEFLOW

RECIPE = """
data: {path: 'photos/$(HOME) {{workflow.uid}}'}
kubeflow:
  image: example.com/cpu:1
  gpu_image: example.com/gpu:1
  pull_secrets: [registry]
  user: 1234
  group: 50
  data_volume: photos
  token_file: /home/me/token
  gpus: 2
  pods: {cpu: 2, secrets: {PGPASSWORD: database/password}}
  stages:
    trainer:
      memory: 32Gi
      retries: 7
      node_selector: {pool: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      secrets: {HF_TOKEN: hub/token}
"""


@pytest.fixture
def recipe(tmp_path):
    return write(tmp_path, {"r.yaml": RECIPE}) / "r.yaml"


def containers(spec):
    return {name: e["container"] for name, e in spec["deploymentSpec"]["executors"].items()}


def tasks(spec):
    """By their component's name, since a task's own is unique only within its DAG."""
    dags = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    found = (task for dag in dags for task in dag["tasks"].values())
    return {task["componentRef"]["name"].removeprefix("comp-"): task for task in found}


def test_each_stage_is_a_container_in_order_with_kubeflows_cache_off(recipe, tmp_path):
    spec, _ = compiled(tmp_path / "p.yaml", recipe)
    found = tasks(spec)
    order = [
        "check",
        "example-gen",
        "validator",
        "transform",
        "embedding",
        "label-audit",
        "training",
        "evaluator",
        "pusher",
    ]
    assert {c["args"][0] for c in containers(spec).values()} == {"check", *STAGES, "refused"}
    assert all(order[n] in found[name]["dependentTasks"] for n, name in enumerate(order[1:]))
    assert not any(task.get("cachingOptions") for task in found.values())
    assert not any("artifacts" in task["inputs"] for task in found.values())
    conditions = [t["triggerPolicy"]["condition"] for t in found.values() if "triggerPolicy" in t]
    assert sorted(condition.partition("--")[2] for condition in conditions) == [
        "has_work'] == true",
        "has_work'] == true",
        "pusher-refused'] == true",
    ]
    assert "retryPolicy" not in found["refused"]
    # A server up to 2.17 would refuse the file.
    assert not any("policy" in task.get("retryPolicy", ()) for task in found.values())
    for name, output in (("embedding", "embed"), ("training", "train")):
        assert found[name]["inputs"]["parameters"]["has_work"]["taskOutputParameter"] == {
            "outputParameterKey": output,
            "producerTask": "transform",
        }


@pytest.mark.parametrize("settings", [ON_KUBEFLOW, ["tracking.mlflow.uri=http://mlflow"]])
def test_an_exit_handler_follows_all_the_tasks_however_they_end(recipe, tmp_path, settings):
    plain = compiled(tmp_path / "p.yaml", recipe)[0]["root"]["dag"]["tasks"]
    spec, pods = compiled(tmp_path / "p.yaml", recipe, *settings)
    handler, [group] = tasks(spec)["announce"], spec["root"]["dag"]["tasks"].keys() - {"announce"}
    assert handler["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}
    assert handler["dependentTasks"] == [group]
    assert not handler.get("cachingOptions")
    run = handler["inputs"]["parameters"]["run"]
    assert run == tasks(spec)["check"]["inputs"]["parameters"]["run"]
    assert len(spec["components"][f"comp-{group}"]["dag"]["tasks"]) == len(plain)
    assert "accelerator" not in containers(spec)["exec-announce"]["resources"]
    for key in ("secretAsEnv", "securityContext", "imagePullSecret", "pvcMount"):
        assert pods["exec-announce"][key] == pods["exec-pusher"][key]
    secrets = [secret["secretName"] for secret in pods["exec-announce"]["secretAsEnv"]]
    assert ("sorter" in secrets) == (settings == ON_KUBEFLOW)


def test_no_retries_is_a_limit_that_takes_the_place_of_argos(recipe, tmp_path):
    spec, _ = compiled(tmp_path / "p.yaml", recipe, "kubeflow.pods.retries=0")
    policies = {name: tasks(spec)[name]["retryPolicy"] for name in ("check", "trainer")}
    limits = {name: policy.get("maxRetryCount", 0) for name, policy in policies.items()}
    assert limits == {"check": 0, "trainer": 7}


def test_only_the_embedder_and_the_trainer_get_gpus_and_only_readers_get_the_data(recipe, tmp_path):
    spec, pods = compiled(tmp_path / "p.yaml", recipe)
    found, trainer = containers(spec), pods["exec-trainer"]
    resources = found["exec-trainer"]["resources"]
    assert (resources["accelerator"]["type"], resources["accelerator"]["count"]) == (
        "nvidia.com/gpu",
        "2",
    )
    assert (resources["resourceCpuRequest"], resources["resourceMemoryRequest"]) == ("2", "32Gi")
    assert [name for name, c in found.items() if "gpu" in c["image"]] == [
        "exec-embedder",
        "exec-trainer",
    ]
    assert found["exec-embedder"]["resources"] == resources
    assert pods["exec-embedder"]["nodeSelector"] == trainer["nodeSelector"]
    assert trainer["nodeSelector"]["labels"] == {"pool": "a100"}
    assert trainer["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert [secret["secretName"] for secret in trainer["secretAsEnv"]] == ["database", "hub"]
    assert tasks(spec)["trainer"]["retryPolicy"]["maxRetryCount"] == 7
    assert tasks(spec)["trainer"]["retryPolicy"]["backoffMaxDuration"] == f"{90 * 86400}s"
    for name, pod in pods.items():
        mounts = {mount["constant"]: mount["mountPath"] for mount in pod["pvcMount"]}
        data = {"photos": "/data"} if name in ("exec-check", "exec-example-gen") else {}
        assert mounts == {"cropline-work": "/volume", **data}
        assert pod["imagePullSecret"][0]["secretName"] == "registry"
        assert pod["securityContext"] == {
            "runAsUser": "1234",
            "runAsGroup": "50",
            "runAsNonRoot": True,
        }


def test_the_embedder_can_have_a_pod_of_its_own(recipe, tmp_path):
    spec, pods = compiled(
        tmp_path / "p.yaml", recipe, "kubeflow.stages.embedder={gpus: 0, cpu: 16}"
    )
    embedder = containers(spec)["exec-embedder"]
    assert (embedder["image"], embedder["resources"]["resourceCpuRequest"]) == (
        "example.com/cpu:1",
        "16",
    )
    assert "nodeSelector" not in pods["exec-embedder"]


def test_the_launcher_of_several_workers_holds_no_gpu(recipe, tmp_path):
    spec, pods = compiled(tmp_path / "p.yaml", recipe, "kubeflow.workers=2")
    launcher = containers(spec)["exec-trainer"]
    assert (launcher["image"], "accelerator" in launcher["resources"]) == (
        "example.com/cpu:1",
        False,
    )
    assert not {"nodeSelector", "tolerations"} & pods["exec-trainer"].keys()


def test_a_task_gets_labels_annotations_limits_and_its_kind_of_gpu(recipe, tmp_path):
    spec, pods = compiled(
        tmp_path / "p.yaml",
        recipe,
        "kubeflow.pods.labels={team: a, kueue.x-k8s.io/queue-name: cpus}",
        "kubeflow.pods.limits={cpu: 4, memory: 8Gi}",
        "kubeflow.stages.trainer.labels={kueue.x-k8s.io/queue-name: gpus}",
        "kubeflow.stages.trainer.annotations={example.com/owner: Pets & co}",
        "kubeflow.stages.trainer.limits.memory=40Gi",
        "kubeflow.stages.trainer.gpu_resource=nvidia.com/mig-1g.10gb",
    )
    assert pods["exec-trainer"]["podMetadata"] == {
        "labels": {"team": "a", "kueue.x-k8s.io/queue-name": "gpus"},
        "annotations": {"example.com/owner": "Pets & co"},
    }
    assert pods["exec-check"]["podMetadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "cpus"
    trainer = containers(spec)["exec-trainer"]
    resources = trainer["resources"]
    assert (resources["resourceCpuLimit"], resources["resourceMemoryLimit"]) == ("4", "40Gi")
    assert resources["accelerator"]["resourceType"] == "nvidia.com/mig-1g.10gb"
    variables = {variable["name"]: variable["value"] for variable in trainer["env"]}
    assert variables["LOKY_MAX_CPU_COUNT"] == "4"
    assert variables["CROPLINE_MEMORY_BYTES"] == str(40 << 30)


def test_a_priority_class_that_kubeflow_cant_set_is_named(recipe, caplog):
    warn_of_unused_keys(Plan.of(str(recipe)).settings)
    urgent = ["kubeflow.stages.trainer.priority_class=urgent", "kubeflow.workers=2"]
    warn_of_unused_keys(Plan.of(str(recipe), urgent).settings)
    [message] = caplog.messages
    assert "has no effect on embedder." in message


SIZES = """
import json, sys, joblib, numpy, os, psutil, threadpoolctl
from unittest import mock
from components.core.stage.memory import free_memory
node = mock.Mock(available=512 << 30)
with mock.patch("psutil.virtual_memory", return_value=node):
    memory = free_memory() + psutil.Process().memory_info().rss
threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
print(json.dumps([joblib.cpu_count(), threads, round(memory / 1e9, 1)]))
"""


def test_a_pod_without_limits_sizes_itself_by_its_requests(recipe, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    spec, _ = compiled(tmp_path / "p.yaml", recipe, "kubeflow.pods={cpu: 500m, memory: 1.5G}")
    variables = {v["name"]: v["value"] for v in containers(spec)["exec-transform"].get("env", ())}
    sizes = subprocess.check_output([sys.executable, "-c", SIZES], env=os.environ | variables)
    assert json.loads(sizes) == [1, 1, 1.5]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("kubeflow.volume=work.v2", "kubeflow.volume can't name work.v2.* no dot"),
        (f"kubeflow.data_volume={'a' * 64}", "kubeflow.data_volume .* 63 characters"),
        ("kubeflow.stages.pusher.secret_files={gcp.key: /key}", "secret_files can't name gcp.key"),
        ("kubeflow.pods.secret_files={photos: /key}", "another of that name"),
        (NOTIFY, "Set kubeflow.pods.secrets: {SORTER_HOOK: SECRET/KEY}"),
        ("kubeflow.volume=s3-scratch", "another of that name"),
        ("kubeflow.pods.limits.memory=8Gi", "stages.trainer.limits.memory is 8Gi.* of 32Gi"),
        ("kubeflow.pods.limits.cpu=1500m", "kubeflow.pods.limits.cpu is 1500m.* of 2"),
        ("kubeflow.pods.labels.team=a b", "kubeflow.pods.labels.team can't be 'a b'"),
        ("kubeflow.pods.annotations={a/b/c: x}", "can't have the name 'a/b/c'"),
        ("kubeflow.pods.annotations.a='{{pod.name}}'", "Argo would fill in"),
        ("kubeflow.pods.gpu_resource=mig-1g.10gb", "kubeflow.pods.gpu_resource should match"),
    ],
)
def test_what_kubernetes_would_refuse_is_refused_at_compile_time(
    recipe, tmp_path, setting, message
):
    with pytest.raises(InputError, match=message):
        compiled(tmp_path / "p.yaml", recipe, setting)


def test_the_recipe_arrives_as_text_and_without_the_token(recipe, tmp_path):
    cropline("compile", recipe, "-o", "p.yaml", cwd=tmp_path, CROPLINE_KFP_TOKEN="s3cret")
    written = (tmp_path / "p.yaml").read_text()
    assert not any(text in written for text in ("s3cret", "/home/me", "$(HOME)", "{{workflow"))
    argument = containers(compiled(tmp_path / "p.yaml", recipe)[0])["exec-check"]["args"][1]
    assert Plan.of_argument(argument).recipe.data.path == "/data/photos/$(HOME) {{workflow.uid}}"


@pytest.mark.parametrize("name", recipes.names())
def test_a_pod_trains_with_the_settings_of_a_local_run(name):
    argument = Plan.of(recipes.path_of(name), ["kubeflow.image=x"]).argument
    there, here = Plan.of_argument(argument).recipe, load_recipe(recipes.path_of(name))
    assert (there.training, there.gate, there.cutting) == (here.training, here.gate, here.cutting)


def test_run_parameters_override_any_key_but_those_of_the_pods(recipe):
    plan = Plan.of(str(recipe))
    found = plan.with_parameters("more", ["train.epochs=2", "augment.flip=false"]).recipe
    assert (found.data.path, found.train.epochs, found.augment.flip) == ("/data/more", 2, False)
    announcing = NOTIFY, "tracking={mlflow: {uri: 'http://mlflow'}}"
    for override in ("kubeflow.gpus=8", "kubeflow={}", "metadata.mysql={host: x}", *announcing):
        with pytest.raises(InputError, match="shapes the pods"):
            plan.with_parameters("", [override])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("kubeflow.image=null", "kubeflow.image is missing"),
        ("kubeflow.workspace=gs://b/w", "needs metadata.postgresql"),
        ("metadata.postgresql.password=s3cret", "Put it in the variable PGPASSWORD"),
        ("kubeflow.pods.secrets.KEY=s3cret", "SECRET/KEY"),
        ("kubeflow.pods.memory=lots", "kubeflow.pods.memory should match"),
        ("kubeflow.stages.train.cpu=2", "'trainer'"),
        ("kubeflow.data_volume=cropline-work", "Leave it out"),
    ],
)
def test_bad_cluster_settings_are_named(recipe, tmp_path, setting, message):
    told = cropline("compile", recipe, *sets(setting), cwd=tmp_path, status=2).stderr
    assert message in told
    assert "s3cret" not in told


def test_compile_does_not_overwrite_a_recipe(recipe, tmp_path):
    cropline("compile", recipe, "-o", recipe, cwd=tmp_path, status=2)
    assert recipe.read_text() == RECIPE


def test_compile_replaces_its_pipeline_until_that_is_edited(recipe, tmp_path):
    for _ in range(2):
        cropline("compile", recipe, cwd=tmp_path)
    path = tmp_path / "pipeline.yaml"
    path.write_text(edited := path.read_text().replace("30s", "60s"))
    cropline("compile", recipe, cwd=tmp_path, status=2)
    assert path.read_text() == edited
