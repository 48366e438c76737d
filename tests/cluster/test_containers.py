"""The real Dockerfile, and the compiled pipeline under Kubeflow's own DockerRunner."""

import os
import shutil
import ssl
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from pipelines import demo
from tests.cluster.servers import eventually, output_of, running, succeeds
from tests.command import cropline, sets
from tests.data_sets import QUICK, shapes, write

REPOSITORY = Path(__file__).parents[2]
IMAGE = "localhost/cropline:test"
BASE = "localhost/cropline-base:trixie"

RUNNER = """
import sys
import docker, kfp.components, kfp.local
folder, outputs = sys.argv[1:]
mounts = [
    docker.types.Mount("/volume", f"{folder}/volume", "bind"),
    docker.types.Mount("/data", f"{folder}/data", "bind", read_only=True),
]
kfp.local.init(kfp.local.DockerRunner(mounts=mounts, network_mode="none"), pipeline_root=outputs)
kfp.components.load_component_from_file(f"{folder}/pipeline.yaml")()
"""


@pytest.fixture(scope="module")
def image():
    authorities = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    settings = {
        "ENGINE": "podman",
        "TARGETS": "cpu",
        "IMAGE": IMAGE,
        "BASE": BASE,
        "CA": authorities,
    }
    flags = "BUILD_FLAGS=--network=host"
    output_of("make", "-C", REPOSITORY, "image", *map("=".join, settings.items()), flags)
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


def test_ones_own_code_goes_on_top(image, folder):
    write(folder, {"net.py": "def build(shape): ..."})
    recipe = "-f", REPOSITORY / "docker/Dockerfile.own-code", "--build-arg", f"IMAGE={image}"
    output_of("podman", "build", *recipe, "-t", "localhost/cropline:mine", folder)
    assert inside("localhost/cropline:mine", "cat /code/net.py") == "def build(shape): ..."


def test_each_stage_in_its_own_container_pushes_a_model_as_good_as_the_local_one(image, folder):
    recipe = demo.lay_out(str(folder / "data"))
    (folder / "volume").mkdir()
    cluster = f"kubeflow={{image: '{image}', gpus: 0, data_volume: digits, pods: {{retries: 0}}}}"
    cropline("compile", recipe, *sets(cluster), cwd=folder)
    # DockerRunner can't evaluate a condition on a task's output, so every task always runs.
    spec, _ = yaml.safe_load_all((folder / "pipeline.yaml").read_text())
    for name in ("comp-embedding", "comp-training"):
        for task in spec["components"][name]["dag"]["tasks"].values():
            del task["triggerPolicy"]
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(spec))
    socket = f"unix://{folder}/podman.sock"

    def trains(outputs):
        """The runner loses a container's status and last lines, so only what a run left counts."""
        (folder / outputs).mkdir()
        environment = os.environ | {"DOCKER_HOST": socket}
        output_of(sys.executable, "-c", RUNNER, folder, folder / outputs, env=environment)
        [written] = (folder / outputs).glob("*/transform*/executor_output.json")
        return yaml.safe_load(written.read_text())["parameterValues"]["train"]

    with running(folder / "podman.log", "podman", "system", "service", "--time=0", socket):
        eventually((folder / "podman.sock").exists)
        assert (trains("first"), trains("second")) == (True, False)
    second, first = cropline("runs", "--workspace", "volume/workspace", "--json", cwd=folder).json
    assert (list(first["stages"].values()), first["version"]) == (["ran"] * 6, 1)
    assert second["verdict"] == "unchanged"
    assert "<h1>Blessed</h1>" in next((folder / "first").glob("*/evaluator*/report")).read_text()
    local = cropline("run", recipe, "--json", cwd=folder).json
    assert first["metrics"]["accuracy"] >= max(0.95, local["metrics"]["accuracy"] - 0.02)


def test_the_image_is_a_worker_of_a_portable_beam_runner(image, folder):
    """The stages run in one container, and their tasks in another, as another user."""
    shapes(folder / "photos")
    name, shared = f"cropline-beam-{os.getpid()}", [f"--volume={folder}:{folder}", image]
    shared += ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    pool = "python3", "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port=50000"
    options = ["--runner=PortableRunner", "--job_endpoint=embed", "--environment_type=EXTERNAL"]
    options += ["--environment_config=127.0.0.1:50000", "--sdk_location=container"]
    run = "cropline", "run", "photos", *sets(*QUICK, f"beam.options={options}"), "--until=transform"
    output_of(
        "podman", "run", "--detach", "--network=none", "--user=0", "--name", name, *shared, *pool
    )
    try:
        beside = f"--network=container:{name}", f"--workdir={folder}"
        output_of("podman", "run", "--rm", "--timeout=400", *beside, *shared, *run)
    finally:
        output_of("podman", "rm", "--force", "--time=0", name)
    shards = list((folder / "workspace/pipeline").rglob("*.tfrecord"))
    assert {shard.parts[-5] for shard in shards} == {"example_gen", "transform"}
    assert {shard.stat().st_uid for shard in shards} == {0}
