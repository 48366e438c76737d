"""Breaks each part in turn. Kubeflow and Kubernetes, when they answer, are in tests/cluster."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from components.core.models import cuda
from cropline.doctor import examine
from tests.cluster.servers import free_port
from tests.command import cropline, sets
from tests.components.core.models.test_cuda import without_real_libraries
from tests.data_sets import photos, write
from tests.gpu import machines
from tests.record_sets import houses, write_records

pytestmark = pytest.mark.slow

SMALL = "model.backbone=small_cnn"


class Refusing(BaseHTTPRequestHandler):
    def refuse(self):
        self.server.asked.append(self.path)
        self.send_response(401)
        self.send_header("X-Error-Code", "RepoNotFound")  # As the hub says it.
        self.end_headers()

    do_GET = do_HEAD = do_POST = refuse  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands wherever the environment names a hub or a cluster, and refuses every request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = {
            "clusters": [{"name": "test", "cluster": {"server": server.url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        }
        write(tmp_path, {"kubeconfig": json.dumps(config)})
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("KF_PIPELINES_ENDPOINT", server.url)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # It goes to the hub too.
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.chdir(tmp_path)
        photos(tmp_path / "photos", "a/1.jpg", "b/1.jpg")
        yield server
        server.shutdown()


def findings(*settings, target="photos", workspace="workspace"):
    return dict(examine(target, [SMALL, "resources.gpus=0", *settings], workspace))


def assert_only_failure(found, part, message):
    assert [name for name in found if found[name].state == "failed"] == [part], found
    assert re.search(message, found[part].message, re.DOTALL), found[part].message


NO_CONNECTION = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(99)
sys.addaudithook(refuse)
"""


def test_a_sound_machine_passes_and_nothing_is_written_or_contacted(tmp_path, server):
    before = set(tmp_path.rglob("*"))
    options = {"cwd": tmp_path, "prelude": NO_CONNECTION}
    settings = sets(SMALL, "kubeflow.image=x")
    result = cropline("doctor", "photos", *settings, "--json", **options).json
    assert result["ok"]
    assert {check["part"]: check["state"] for check in result["checks"]} == {
        **dict.fromkeys(["install", "recipe", "data", "storage", "database", "gpus"], "ok"),
        **dict.fromkeys(["hub", "cluster"], "skipped"),
    }
    assert "hub       skipped  Give a recipe" in cropline("doctor", **options).stdout
    assert (set(tmp_path.rglob("*")), server.asked) == (before, [])


def test_a_library_of_another_version_is_named(tmp_path, monkeypatch):
    write(tmp_path, {"site/keras-3.16.0.dist-info/METADATA": "Name: keras\nVersion: 3.16.0\n"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    message = r"keras is 3.16.0, and cropline needs .*<3.16.*pip install --no-deps -r requirements"
    assert_only_failure(findings(), "install", message)


def test_a_library_that_does_not_load_is_named(tmp_path, monkeypatch):
    write(tmp_path, {"site/keras_hub.py": "raise ImportError('GLIBC_2.39 not found')"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "keras_hub", raising=False)
    assert_only_failure(findings(), "install", "keras_hub can't be imported.*GLIBC.*make install")


def test_a_library_that_every_check_needs_is_blamed_on_the_install(tmp_path, monkeypatch):
    write(tmp_path, {"site/pyarrow.py": "raise ImportError('another NumPy')"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "pyarrow", raising=False)
    monkeypatch.setitem(sys.modules, "cropline.doctor.checks", None)
    assert_only_failure(findings(), "install", "pyarrow can't be imported.*another NumPy")


def test_a_bad_recipe_leaves_the_machines_own_parts_checked():
    found = findings("train.epoch=1")
    assert_only_failure(found, "recipe", "Did you mean epochs")
    assert [found[part].state for part in ("hub", "storage")] == ["skipped", "ok"]
    assert_only_failure(findings("model.backbone=net.py:build"), "recipe", r"net\.py")


def test_missing_data_fails_unless_it_is_on_the_cluster():
    assert_only_failure(findings(target="fotos"), "data", "fotos doesn't exist. Check the target")
    assert findings("kubeflow.image=x", target="fotos")["data"].state == "skipped"


def test_a_workspace_that_cannot_be_written_is_named():
    found = findings(workspace="kubeconfig/workspace")
    assert_only_failure(found, "storage", "can't be written.*choose another with --workspace")


def test_a_bucket_is_tried_and_needs_a_database_server(bucket):
    found = findings(workspace=f"{bucket}/workspace")
    assert found["storage"].message == f"{bucket}/workspace can be written."
    assert_only_failure(found, "database", "Set metadata.postgresql")
    found = findings("kubeflow={image: x, workspace: 'gs://absent/workspace'}")
    assert_only_failure(found, "storage", "^gs://absent can't be written: there is no such bucket")


def test_a_store_whose_endpoint_only_the_pods_have_is_left_alone(server, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr("components.core.storage.s3.S3Store.filesystem", None)
    pods = f"kubeflow.pods.env.AWS_ENDPOINT_URL={server.url}"
    found = findings("kubeflow={image: x, workspace: 's3://a/w'}", pods, target="s3://a/set")
    for part in ("data", "storage", "database"):
        assert found[part].state == "skipped"
        assert found[part].message.startswith("Only the pods have the endpoint of s3://a/")


def test_a_database_that_is_down_or_damaged_is_named(tmp_path):
    down = f"metadata.postgresql={{host: 127.0.0.1, port: {free_port()}, user: me, dbname: runs}}"
    assert_only_failure(findings(down), "database", "database runs.*Check metadata.postgresql")
    assert findings(down, "kubeflow.image=x")["database"].state == "warning"
    write(tmp_path, {"workspace/metadata.sqlite": "not a database" * 100})
    assert_only_failure(findings(), "database", "metadata.sqlite.*Restore it from a backup")
    assert findings()["database"].message.count("Restore") == 1
    write(tmp_path, {"workspace/pipeline/trainer/a": ""})
    assert_only_failure(findings(down), "database", "has its runs in metadata.sqlite.*Use a new")


def test_the_hub_is_asked_only_about_the_recipes_backbone(server, tmp_path):
    found = findings("model.backbone=hf://team/private")
    assert_only_failure(found, "hub", "hf://team/private can't be fetched.*hf auth login")
    assert server.asked
    assert all("/team/private" in path for path in server.asked)

    server.asked.clear()
    commit = "1" * 40
    write(tmp_path, {f"hub/models--team--private/snapshots/{commit}/model.safetensors": ""})
    found = findings("model.backbone=hf://team/private", f"model.revision='{commit}'")
    assert found["hub"].message == "hf://team/private is on this machine."
    write_records(tmp_path / "records/a.tfrecord", houses(3))
    assert dict(examine("records", ["resources.gpus=0"], "workspace"))["hub"].state == "skipped"
    assert not server.asked


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("host: 'http://127.0.0.1:{closed}'", "can't be reached.*Check kubeflow.host"),
        ("host: '{url}'", r"refused \(401\).*Give a valid bearer token"),
        ("context: absent", "No cluster is set up.*kubectl config get-contexts"),
        ("context: test", r"Kubernetes refused \(401\).*Check kubeflow.context"),
    ],
)
def test_a_cluster_that_is_down_or_refuses_is_named(server, setting, message):
    setting = setting.format(closed=free_port(), url=server.url)
    assert_only_failure(findings(f"kubeflow={{image: x, {setting}}}"), "cluster", message)


def about_gpus(tmp_path, prelude, *settings, status):
    path = machines.nvidia_smi(tmp_path, "Tesla V100, 550.54.15")
    arguments = "doctor", "photos", *sets(SMALL, *settings)
    prelude = f"from tests.gpu import simulated\n{prelude}"
    done = cropline(*arguments, cwd=tmp_path, status=status, prelude=prelude, PATH=path)
    assert ("To mend: gpus." in done.stderr) == bool(status)
    return " ".join(done.stdout.partition("\ngpus")[2].split())


@without_real_libraries
def test_a_gpu_without_cudas_libraries_gets_the_command_that_installs_them(tmp_path):
    prelude = f"import ctypes; list(map(ctypes.CDLL, {machines.driver(tmp_path)}))"
    said = about_gpus(tmp_path, prelude, status=1)
    assert said.startswith("failed This machine has 1 GPU (Tesla V100), but TensorFlow can't load")
    assert cuda.INSTALL in said


def test_each_gpu_is_tried_and_too_few_or_too_new_ones_are_named(tmp_path):
    said = about_gpus(tmp_path, "simulated.install(2, capability=(12, 0))", status=0)
    assert said.startswith("warning cuDNN, cuBLAS and XLA work on 2 GPUs")
    assert "compute capability 12.0, and TensorFlow is built for" in said
    said = about_gpus(tmp_path, "simulated.install(1)", "resources.gpus=2", status=1)
    assert "asks for 2 GPUs, but TensorFlow finds 1." in said


FAULTY = """
import tensorflow as tf
simulated.install(2)
def convolve(*arguments, real=tf.nn.conv2d):
    result = real(*arguments)
    if result.device.endswith("CPU:2"):
        raise tf.errors.InternalError(None, None, "DNN library initialization failed.")
    return result
tf.nn.conv2d = convolve
"""


def test_a_gpu_that_fails_to_compute_is_named(tmp_path):
    said = about_gpus(tmp_path, FAULTY, status=1)
    assert "CPU:2 fails in cuDNN or cuBLAS: DNN library initialization failed. Check with" in said
