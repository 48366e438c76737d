"""Trains on several pods: an Indexed Job, followed from a launcher that holds no GPU.

If the API server is down, the training goes on. Kubernetes deletes the Job with the launcher's pod.
If a terminated run has no time to delete it, the workers stop when its lease runs out.
"""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from components.core import digests
from components.core.errors import CroplineError
from components.core.progress import log
from components.core.recipe.cluster import Kubeflow
from pipelines.kubeflow import manifests
from pipelines.kubeflow.cluster import POLL_SECONDS, Cluster, UnreachableError, job_failure

_LEAVING_SECONDS = 150
_LOG_OVERLAP_SECONDS = 60
_LAST_LINES = 15


def _group(run: str) -> str:
    return f"cropline-train-{digests.of_values(run)[:10]}"


def check_permission(settings: Kubeflow, run: str) -> None:
    job = manifests.worker_job(_group(run), _group(run), settings, ["cropline"])
    Cluster(settings).create_job(job, dry_run=True)


def train(settings: Kubeflow, run: str, command: list[str], on_failure: Callable[[], None]) -> None:
    """Runs the workers, with retries. `on_failure` raises if another start can't help."""
    cluster, group, retries = Cluster(settings), _group(run), settings.pod("trainer").retries
    try:
        for attempt in range(retries + 1):
            _clear(cluster, group)
            name = _start(cluster, settings, group, command)
            log.info("Started %d workers, as the Job %s.", settings.workers, name)
            cluster.wait_until_running(name, settings.workers)
            if (failure := _follow(cluster, name, settings.workers)) is None:
                return
            on_failure()
            if attempt == retries:
                raise CroplineError(*failure, "A new run resumes from the last checkpoint.")
            for line in (*failure, "All workers start again, from the last checkpoint."):
                log.warning("%s", line)
    finally:
        cluster.clean_up(group)


def _clear(cluster: Cluster, group: str) -> None:
    """Earlier workers, even a killed launcher's, may still be writing a checkpoint."""
    cluster.delete_group(group)
    deadline = time.monotonic() + _LEAVING_SECONDS
    while cluster.pods(manifests.GROUP, group) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def _start(cluster: Cluster, settings: Kubeflow, group: str, command: list[str]) -> str:
    name = f"{group}-{uuid.uuid4().hex[:5]}"
    # The workers get the account that Kubeflow gave this pod, and so its access to buckets.
    account = os.getenv("CROPLINE_POD_ACCOUNT") or settings.service_account
    settings = settings.model_copy(update={"service_account": account})
    job = manifests.worker_job(name, group, settings, command)
    # Kubernetes then deletes the Job with this pod. If the pod is only killed, its lease runs out,
    # which the workers notice.
    if uid := os.getenv("CROPLINE_POD_UID"):
        pod = {"apiVersion": "v1", "kind": "Pod", "name": os.environ["CROPLINE_POD_NAME"]}
        job["metadata"]["ownerReferences"] = [pod | {"uid": uid}]
    cluster.create_service(manifests.worker_service(name, cluster.create_job(job)))
    return name


def _index(pod: Any) -> int:
    return int(pod.metadata.annotations[manifests.INDEX])


def _follow(cluster: Cluster, name: str, size: int) -> list[str] | None:
    """Shows the chief's log until the workers end. Gives the failure, if they fail."""
    chief = _Log(cluster)
    while True:
        with suppress(UnreachableError):  # The training doesn't need the API server.
            job = cluster.job(name)
            pods = sorted(cluster.pods(manifests.JOB, name), key=_index)
            if pods and _index(pods[0]) == 0:
                chief.show_new_lines(pods[0].metadata.name)
            if job.status.succeeded == size:
                return None
            if failed := [pod for pod in pods if pod.status.phase == "Failed"]:
                return [line for pod in failed for line in _failure(cluster, pod)]
            if cause := job_failure(job):
                return [f"The Job {name} has failed: {cause}."]
        time.sleep(POLL_SECONDS)


def _failure(cluster: Cluster, pod: Any) -> list[str]:
    ends = (container.state.terminated for container in pod.status.container_statuses or ())
    causes = [f"{end.reason}, exit status {end.exit_code}" for end in ends if end]
    message = f"Worker {_index(pod)} failed: {pod.status.message or ', '.join(causes)}."
    lines = cluster.log(pod.metadata.name)[-_LAST_LINES:] if _index(pod) else []
    return [message, *("    " + line.partition(" ")[2] for line in lines)]


class _Log:
    """Shows a pod's log by polling, since a stream that is held open wouldn't last a week."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._asked = time.monotonic()
        self._shown: set[str] = set()

    def show_new_lines(self, pod: str) -> None:
        now = time.monotonic()
        seconds = int(now - self._asked) + _LOG_OVERLAP_SECONDS if self._shown else None
        if lines := self._cluster.log(pod, seconds):
            for line in lines:
                if line not in self._shown:
                    log.info("%s", line.partition(" ")[2])
            self._asked, self._shown = now, set(lines)
