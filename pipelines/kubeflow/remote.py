"""Reaches the cluster's workspace from elsewhere, through a Job that lives for one command."""

import base64
import io
import json
import os
import sys
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kubernetes import stream
from websocket import WebSocketException

from components.core.errors import CroplineError
from components.core.progress import log
from components.core.storage import files
from pipelines.kubeflow import manifests
from pipelines.kubeflow.cluster import Cluster, job_failure
from pipelines.kubeflow.plan import Plan

# If this process is killed, the Job ends by itself.
_LIFE_SECONDS = 3600


@dataclass(frozen=True)
class Remote:
    cluster: Cluster
    pod: str
    workspace: str

    def call(self, command: str, *arguments: object, **options: object) -> Any:
        """Runs a workspace command in the pod, and returns its JSON. None stands for not given."""
        words = [command, *(str(argument) for argument in arguments if argument is not None)]
        for name, value in options.items():
            flag = f"--{name.replace('_', '-')}"
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
        return json.loads(self._run([*words, "--workspace", self.workspace, "--json"]))

    @contextmanager
    def fetched(self, path: str) -> Iterator[str]:
        """Gives a temporary copy of a file or a folder of the pod."""
        packed = io.BytesIO(base64.b64decode(self._run(["send", path])))
        with tempfile.TemporaryDirectory() as temporary, tarfile.open(fileobj=packed) as archive:
            archive.extractall(temporary, filter="data")
            yield files.join(temporary, "sent")

    def _run(self, arguments: list[str]) -> str:
        try:
            with self.cluster.explained():
                process = stream.stream(
                    self.cluster.core.connect_get_namespaced_pod_exec,
                    self.pod,
                    self.cluster.namespace,
                    command=["cropline", *arguments],
                    stdout=True,
                    stderr=True,
                    _preload_content=False,
                )
            output = []
            while process.is_open():
                output.append(process.read_stdout(timeout=1))
            output.append(process.read_stdout(timeout=0))
            message, status = process.read_stderr(timeout=0).strip(), process.returncode
        except (WebSocketException, OSError, TypeError, KeyError, ValueError) as error:
            raise CroplineError(f"The connection to the pod {self.pod} broke: {error}") from error
        if status:
            failure = CroplineError(
                *message.splitlines() or [f"The command in the pod ended with status {status}."]
            )
            failure.exit_status = status if status == 2 else 1
            raise failure
        for line in message.splitlines():
            log.info("%s", line)
        return "".join(output)


def send(path: str) -> None:
    """Writes a file or folder to standard output for `fetched`, as base64 text."""
    with files.on_disk(path) as local, tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(os.path.realpath(local), "sent")
        packed.seek(0)
        base64.encode(packed, sys.stdout.buffer)


@contextmanager
def opened(plan: Plan) -> Iterator[Remote]:
    settings, cluster = plan.settings, Cluster(plan.settings)
    name = f"cropline-command-{uuid.uuid4().hex[:8]}"
    account = settings.service_account or cluster.likely_account()
    settings = settings.model_copy(update={"service_account": account})
    pod = settings.pods.model_copy(update={"gpus": 0})
    job = manifests.job(name, name, settings, pod, ["sleep", str(_LIFE_SECONDS)])
    job["spec"]["activeDeadlineSeconds"] = _LIFE_SECONDS + int(60 * settings.start_minutes)
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    cluster.create_job(job)
    try:
        log.info("Waiting for the Job %s, in the namespace %s.", name, settings.namespace)
        pods = cluster.wait_until_running(name, 1)
        if [pod.status.phase for pod in pods] != ["Running"]:
            cause = job_failure(cluster.job(name)) or "its pod ended"
            raise CroplineError(f"The Job {name} has failed: {cause}.")
        yield Remote(cluster, pods[0].metadata.name, plan.workspace)
    finally:
        cluster.clean_up(name)
