"""Builds the image with podman, and runs a compiled pipeline under Kubeflow's own DockerRunner."""

import json
import os
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.cluster.servers import output_of, running
from tests.waiting import eventually

REPOSITORY = Path(__file__).parents[2]
IMAGE = "localhost/cropline:test"
BASE = "localhost/cropline-base:trixie"

# DockerRunner has each container removed as it ends, which can be before its status is read.
RUNNER = """
import atexit, json, sys
import kfp.components, kfp.local
from docker.models.containers import ContainerCollection
def run(*arguments, start=ContainerCollection.run, **options):
    container = start(*arguments, **options | {"auto_remove": False})
    atexit.register(container.remove)
    return container
ContainerCollection.run = run
pipeline, outputs, options = sys.argv[1:]
kfp.local.init(kfp.local.DockerRunner(**json.loads(options)), pipeline_root=outputs)
kfp.components.load_component_from_file(pipeline)()
"""


def build(target, flags=""):
    settings = {
        "ENGINE": "podman",
        "TARGETS": target,
        "IMAGE": IMAGE,
        "BASE": BASE,
        "CA": ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt",
        "BUILD_FLAGS": f"--network=host {flags}",
    }
    output_of("make", "-C", REPOSITORY, "image", *map("=".join, settings.items()))


@contextmanager
def detached(*arguments):
    """Gives the container's id."""
    container = output_of("podman", "run", "--detach", *arguments).strip()
    try:
        yield container
    finally:
        output_of("podman", "rm", "--force", "--time=0", container)


class Pipeline:
    """The `pipeline.yaml` in a folder."""

    def __init__(self, folder):
        self._folder = folder
        spec, platform = yaml.safe_load_all((folder / "pipeline.yaml").read_text())
        self.pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        self._executors = spec["deploymentSpec"]["executors"]
        # DockerRunner can't evaluate a condition on a task's output, so these tasks always run.
        for name in ("comp-embedding", "comp-training"):
            for task in spec["components"][name]["dag"]["tasks"].values():
                del task["triggerPolicy"]
        (folder / "unconditional.yaml").write_text(yaml.safe_dump(spec))

    def environment(self, secrets):
        """Returns the variables that Kubeflow gives the first task, and DockerRunner doesn't."""
        variables = {
            v["name"]: v["value"] for v in self._executors["exec-check"]["container"]["env"]
        }
        for secret in self.pods["exec-check"].get("secretAsEnv", ()):
            stored = secrets[secret["secretName"]]
            variables |= {key["envVar"]: stored[key["secretKey"]] for key in secret["keyToEnv"]}
        return variables

    def run(self, *names, **options):
        """Runs it once for each name, all at once, and returns their exit statuses."""
        socket = self._folder / f"{names[0]}.sock"
        service = "podman", "system", "service", "--time=0", f"unix://{socket}"

        def start(name):
            (outputs := self._folder / name).mkdir()
            given = self._folder / "unconditional.yaml", outputs, json.dumps(options)
            environment = os.environ | {"DOCKER_HOST": f"unix://{socket}"}
            return subprocess.Popen([sys.executable, "-c", RUNNER, *given], env=environment)

        with running(self._folder / "podman.log", *service):
            eventually(socket.exists)
            return [runner.wait(900) for runner in list(map(start, names))]

    def parameters(self, name, task):
        [written] = (self._folder / name).glob(f"*/{task}*/executor_output.json")
        return json.loads(written.read_text())["parameterValues"]
