"""The real Dockerfile, and the compiled pipeline with each task in a container."""

import os
import re
import shlex
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import distributed
import httpx
import pytest
import yaml
from docker.types import Mount

from components.core.storage import files
from cropline import demo
from tests.cluster import containers
from tests.cluster.containers import BASE, IMAGE, REPOSITORY, Pipeline, detached
from tests.cluster.databases import PASSWORD
from tests.cluster.servers import free_port, output_of, succeeds
from tests.command import cropline, sets
from tests.data_sets import FROZEN, QUICK, shapes, write
from tests.waiting import eventually

DASK = REPOSITORY / "k8s/overlays/dask"
# These containers are on the host's network, to reach its loopback.
NO_METADATA_SERVER = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
}


@pytest.fixture(scope="module")
def image():
    containers.build("cpu")
    return IMAGE


@pytest.fixture
def folder():
    """One that the containers' user can reach."""
    before, made = os.umask(0), Path(tempfile.mkdtemp())
    made.chmod(0o777)
    yield made
    os.umask(before)
    shutil.rmtree(made)


def inside(image, script):
    return output_of("podman", "run", "--rm", "--network=none", image, "sh", "-c", script)


def test_the_image_has_no_root_no_compiler_and_tfxs_own_wheels(image):
    script = "id -u; command -v gcc g++ cc uv; pip list --format=freeze | grep -i '^ml.metadata'"
    user, metadata = inside(image, script).split()
    assert (user, metadata.partition("==")[2][:4]) == ("1000", "1.21")


def test_the_job_for_a_new_claim_lets_the_images_user_write(image, folder):
    job = yaml.safe_load((REPOSITORY / "k8s/make-writable.yaml").read_text())
    [container] = job["spec"]["template"]["spec"]["containers"]
    security = container["securityContext"]
    rights = [f"--user={security['runAsUser']}", "--cap-drop=ALL"]
    rights += [f"--cap-add={name}" for name in security["capabilities"]["add"]]
    folder.chmod(0o755)
    run = "podman", "run", "--rm", "--network=none", f"--volume={folder}:/volume"
    assert not succeeds(*run, image, "mkdir", "/volume/workspace")
    output_of(*run, *rights, image, *container["command"])
    assert succeeds(*run, image, "mkdir", "/volume/workspace")


def test_the_manuals_line_for_macos_and_windows_trains_reviews_and_serves(image, folder):
    shapes(folder / "photos")
    [line] = re.findall("^podman run (.+)", (REPOSITORY / "docs/install.md").read_text(), re.M)
    ports = {inner: free_port() for inner in (8484, 8501)}
    for inner, outer in ports.items():
        line = line.replace(f":{inner}:", f":{outer}:")
    *options, _, shell = shlex.split(line.replace("${PWD}", str(folder)))
    options += [f"--env={name}={value}" for name, value in NO_METADATA_SERVER.items()]
    given = shlex.join(["photos", *sets(*FROZEN)])
    script = f"cropline run {given} && (cropline serve $0 & cropline review {given} $0)"

    def answer(port, route, photo=None):
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{ports[port]}{route}"
            method = "POST" if photo else "GET"
            reply = httpx.request(method, url, content=photo, trust_env=False, timeout=60)
            assert reply.status_code == 401
            printed = re.search(rf":{port}/(\?token=\w+)", output_of("podman", "logs", container))
            signed_in = url + printed[1]
            return httpx.request(
                method, signed_in, content=photo, trust_env=False, timeout=60
            ).json()

    with detached(*options, image, shell, "-c", script, "--host=0.0.0.0") as container:
        assert "next_command" in eventually(lambda: answer(8484, "/api/state"), 300)
        photo = (folder / "photos/red/0.jpg").read_bytes()
        assert eventually(lambda: answer(8501, "/predict", photo))[0]["label"] == "red"
    assert (folder / "workspace/serving/1").is_dir()


def test_ones_own_code_goes_on_top(image, folder):
    write(folder, {"net.py": "def build(shape): ..."})
    recipe = "-f", REPOSITORY / "docker/Dockerfile.own-code", "--build-arg", f"IMAGE={image}"
    output_of("podman", "build", *recipe, "-t", "localhost/cropline:mine", folder)
    assert inside("localhost/cropline:mine", "cat /code/net.py") == "def build(shape): ..."


def test_the_image_for_dataflow_starts_beams_boot_program_as_root(image, folder):
    """Beam's own image is in a registry, so a script stands where it has that program."""
    boot = "printf '#!/bin/sh\\nid -u' > /opt/apache/beam/boot && chmod +x /opt/apache/beam/boot"
    write(folder, {"Dockerfile": f"FROM {BASE}\nRUN mkdir -p /opt/apache/beam && {boot}"})
    output_of("podman", "build", "--network=none", "-t", "localhost/cropline-beam-sdk", folder)
    containers.build("beam", "--build-arg=BEAM_SDK=localhost/cropline-beam-sdk")
    assert output_of("podman", "run", "--rm", "--network=none", f"{image}-beam") == "0\n"


@pytest.fixture
def on_s3(image, folder, s3, seaweedfs, database):
    """The recipe of the Dask overlay, compiled for this test's servers."""

    def compiled(*settings):
        files.copy_folder(str(shapes(folder / "photos")), f"{s3}/set")
        places = f"data.path={s3}/set", f"kubeflow.workspace={s3}/w", f"kubeflow.image={image}"
        settings = *FROZEN, *places, database, "kubeflow.pods.retries=0", *settings
        cropline("compile", DASK / "recipe.yaml", *sets(*settings), cwd=folder)
        pipeline = Pipeline(folder)
        assert not any("pvcMount" in pod for pod in pipeline.pods.values())
        secrets = {"cropline-s3": seaweedfs, "cropline-metadata": {"password": PASSWORD}}
        environment = pipeline.environment(secrets) | NO_METADATA_SERVER
        return pipeline, {"network_mode": "host", "environment": environment}

    return compiled


def assert_one_run_as_good_as_a_local_one(s3, folder):
    def command(*arguments):
        return cropline(*arguments, "--json", cwd=folder, PGPASSWORD=PASSWORD).json

    [run] = command("runs", "--workspace", f"{s3}/w")
    assert (list(run["stages"].values()), run["version"]) == (["ran"] * 8, 1)
    local = command("run", "photos", *sets(*FROZEN))
    assert run["metrics"] == pytest.approx(local["metrics"], abs=1e-3)
    assert command("predict", "photos/red/0.jpg", "--workspace", f"{s3}/w")[0]["label"] == "red"
    return run["run"]


def test_of_two_runs_on_s3_and_postgresql_with_no_volume_one_wins_and_pushes(on_s3, s3, folder):
    pipeline, options = on_s3("beam.options=[]")
    statuses = pipeline.run("first", "second", **options)
    winner = assert_one_run_as_good_as_a_local_one(s3, folder)
    assert statuses.count(0) == 1
    name = ("first", "second")[statuses.index(0)]
    assert pipeline.parameters(name, "check") == {"id": winner}
    assert "<h1>Blessed</h1>" in next((folder / name).glob("*/evaluator*/report")).read_text()
    [loser] = set(files.names(f"{s3}/w/outcomes")) - {f"{winner}.json"}
    refusal = files.read_json(f"{s3}/w/outcomes/{loser}")["message"]
    assert f"is in use by the Kubeflow run {winner}" in refusal


def test_the_dask_overlays_containers_do_the_stages_work(on_s3, s3, seaweedfs, image, folder):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    pipeline, options = on_s3(
        f"beam.options=[--runner=DaskRunner, --dask_client_address={address}]"
    )

    def started(name, variables):
        *_, deployment = yaml.safe_load_all((DASK / name).read_text())
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        variables = variables | {
            v["name"]: v["value"] for v in container.get("env", ()) if "value" in v
        }
        command = " ".join(container["command"]).replace("cropline-dask:", "127.0.0.1:")
        words = command.replace("8786", str(port)).split()
        flags = (f"--env={key}={value}" for key, value in variables.items())
        loopback = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"
        return detached("--network=host", *flags, image, *words, *loopback)

    with ExitStack() as stack:
        stack.enter_context(started("scheduler.yaml", {}))
        for _ in range(2):
            stack.enter_context(started("workers.yaml", seaweedfs | NO_METADATA_SERVER))
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        with distributed.get_task_stream(client) as done:
            assert pipeline.run("only", **options) == [0]
    assert len({task["worker"] for task in done.data}) == 2
    assert_one_run_as_good_as_a_local_one(s3, folder)


def test_on_volumes_a_run_is_as_good_as_the_local_one_and_the_next_trains_nothing(image, folder):
    recipe = demo.lay_out(str(folder / "data"))
    (folder / "volume").mkdir()
    cluster = f"kubeflow={{image: '{image}', gpus: 0, data_volume: digits, pods: {{retries: 0}}}}"
    cropline("compile", recipe, *sets(cluster), cwd=folder)
    pipeline = Pipeline(folder)
    mounts = [
        Mount("/volume", f"{folder}/volume", "bind"),
        Mount("/data", f"{folder}/data", "bind", read_only=True),
    ]
    for name, trains in (("first", True), ("second", False)):
        assert pipeline.run(name, mounts=mounts, network_mode="none") == [0]
        assert pipeline.parameters(name, "transform")["train"] == trains
    second, first = cropline("runs", "--workspace", "volume/workspace", "--json", cwd=folder).json
    assert (list(first["stages"].values()), first["version"]) == (["ran"] * 6, 1)
    assert second["verdict"] == "unchanged"
    assert "<h1>Blessed</h1>" in next((folder / "first").glob("*/evaluator*/report")).read_text()
    local = cropline("run", recipe, "--json", cwd=folder).json
    assert first["metrics"]["accuracy"] >= max(0.95, local["metrics"]["accuracy"] - 0.02)


def test_the_image_is_a_worker_of_a_portable_beam_runner(image, folder):
    """The stages run in one container, and their tasks in another, as another user."""
    shapes(folder / "photos")
    shared = [f"--volume={folder}:{folder}", image, "sh", "-c", 'umask 0; exec "$@"', "sh"]
    pool = "python3", "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port=50000"
    options = ["--runner=PortableRunner", "--job_endpoint=embed", "--environment_type=EXTERNAL"]
    options += ["--environment_config=127.0.0.1:50000", "--sdk_location=container"]
    run = "cropline", "run", "photos", *sets(*QUICK, f"beam.options={options}"), "--until=transform"
    with detached("--network=none", "--user=0", *shared, *pool) as worker:
        beside = f"--network=container:{worker}", f"--workdir={folder}"
        output_of("podman", "run", "--rm", "--timeout=400", *beside, *shared, *run)
    shards = list((folder / "workspace/pipeline").rglob("*.tfrecord"))
    assert {shard.parts[-5] for shard in shards} == {"example_gen", "transform"}
    assert {shard.stat().st_uid for shard in shards} == {0}
