"""Jobs and their pods, through the Kubernetes API."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import urllib3
from kubernetes import client, config

from components.core.errors import CroplineError, InputError
from components.core.progress import duration
from components.core.recipe.cluster import Kubeflow
from pipelines.kubeflow.manifests import GROUP, JOB, Manifest

POLL_SECONDS = 1.0
_TIMEOUT = {"_request_timeout": 60}


class UnreachableError(CroplineError):
    """The API server didn't answer, which may pass."""


class Cluster:
    def __init__(self, settings: Kubeflow) -> None:
        self.namespace, self._patience = settings.namespace, 60 * settings.start_minutes
        configuration = client.Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                config.load_incluster_config(configuration)
            else:
                config.load_kube_config(os.getenv("KUBECONFIG"), settings.context, configuration)
        except config.ConfigException as error:
            raise InputError(
                f"No cluster is set up: {error} Check `kubectl config get-contexts` and "
                "kubeflow.context."
            ) from error
        self._host, api = configuration.host, client.ApiClient(configuration)
        self.core, self._batch = client.CoreV1Api(api), client.BatchV1Api(api)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            try:
                cause = json.loads(error.body)["message"]
            except (TypeError, ValueError, KeyError):
                cause = error.reason
            kind = UnreachableError if error.status == 429 or error.status >= 500 else CroplineError
            raise kind(f"Kubernetes refused ({error.status}): {cause}") from error
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(
                f"Kubernetes at {self._host} can't be reached: {error}"
            ) from error

    def create_job(self, job: Manifest, dry_run: bool = False) -> str:
        """Gives its uid."""
        options = _TIMEOUT | ({"dry_run": "All"} if dry_run else {})
        with self.explained():
            made = self._batch.create_namespaced_job(self.namespace, job, **options)
        return str(made.metadata.uid)

    def create_service(self, service: Manifest) -> None:
        with self.explained():
            self.core.create_namespaced_service(self.namespace, service, **_TIMEOUT)

    def delete_group(self, group: str) -> None:
        """Its Jobs, and with them their pods and Services."""
        with self.explained():
            self._batch.delete_collection_namespaced_job(
                self.namespace,
                label_selector=f"{GROUP}={group}",
                propagation_policy="Background",
                **_TIMEOUT,
            )

    def job_status(self, name: str) -> Any:
        with self.explained():
            return self._batch.read_namespaced_job(name, self.namespace, **_TIMEOUT).status

    def pods(self, label: str, value: str) -> list[Any]:
        with self.explained():
            selector = {"label_selector": f"{label}={value}"}
            return list(self.core.list_namespaced_pod(self.namespace, **selector, **_TIMEOUT).items)

    def log(self, pod: str, seconds: int | None = None) -> list[str]:
        """Each line starts with its time. A pod that is gone has none."""
        try:
            with self.explained():
                answer = self.core.read_namespaced_pod_log(
                    pod,
                    self.namespace,
                    timestamps=True,
                    since_seconds=seconds,
                    _preload_content=False,
                    **_TIMEOUT,
                )
                return str(answer.data.decode(errors="replace")).split("\n")[:-1]
        except CroplineError:
            return []

    def wait_until_running(self, job: str, size: int) -> list[Any]:
        """Gives the pods once all have started, or one has failed."""
        deadline = time.monotonic() + self._patience
        while True:
            pods = self.pods(JOB, job)
            phases = [pod.status.phase for pod in pods]
            if "Failed" in phases or sum(p in ("Running", "Succeeded") for p in phases) >= size:
                return pods
            if time.monotonic() > deadline:
                raise CroplineError(
                    f"The Job {job} isn't running after {duration(self._patience)} "
                    f"(kubeflow.start_minutes): {self._why_waiting(job, pods)}"
                )
            time.sleep(POLL_SECONDS)

    def _why_waiting(self, job: str, pods: list[Any]) -> str:
        reasons = []
        for status in (pod.status for pod in pods if pod.status.phase == "Pending"):
            reasons += [c.message for c in status.conditions or () if c.type == "PodScheduled"]
            waiting = (container.state.waiting for container in status.container_statuses or ())
            reasons += [state.message or state.reason for state in waiting if state]
        if not any(reasons):  # A quota or an admission rule keeps the pods from being made.
            with self.explained():
                about = {"field_selector": f"involvedObject.name={job},type=Warning"}
                events = self.core.list_namespaced_event(self.namespace, **about, **_TIMEOUT)
            reasons = [event.message for event in events.items[-1:]]
        return " ".join(dict.fromkeys(filter(None, reasons))) or "Kubernetes gives no reason."
