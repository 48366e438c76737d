"""Jobs and their pods, through the Kubernetes API."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from http import HTTPStatus
from typing import Any

import urllib3
from kubernetes import client, config

from components.core.errors import CroplineError, InputError
from components.core.progress import duration, log
from components.core.recipe.cluster import OWN_ACCOUNT, Kubeflow
from pipelines.kubeflow.manifests import GROUP, JOB, Manifest

POLL_SECONDS = 1.0
_TIMEOUT = {"_request_timeout": 60}
# Each request may be sent twice: what cropline creates has a name of its own.
_RETRIES = urllib3.Retry(
    total=4,
    connect=2,
    backoff_factor=0.5,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
)
_POD_FAILED = "one of its pods failed or was deleted"
# Ours, and those that Kubeflow's runs get with several users and with one.
_ACCOUNTS = (OWN_ACCOUNT, "default-editor", "pipeline-runner")


class UnreachableError(CroplineError):
    """The API server didn't answer, which may pass."""


@contextmanager
def _unless(status: int) -> Iterator[None]:
    """Ignores an answer with this status."""
    try:
        yield
    except client.ApiException as error:
        if error.status != status:
            raise


def job_failure(job: Any) -> str | None:
    """Returns why Kubernetes has given a Job up, if it has."""
    for condition in job.status.conditions or ():
        # The first stands while its pods are still being stopped.
        if condition.type in ("FailureTarget", "Failed") and condition.status == "True":
            is_pods = condition.reason == "BackoffLimitExceeded"
            return _POD_FAILED if is_pods else f"{condition.message} ({condition.reason})"
    return _POD_FAILED if job.status.failed else None


class Cluster:
    def __init__(self, settings: Kubeflow) -> None:
        self.namespace, self._patience = settings.namespace, 60 * settings.start_minutes
        configuration = client.Configuration()
        try:
            is_named = settings.context or "KUBECONFIG" in os.environ
            if "KUBERNETES_SERVICE_HOST" in os.environ and not is_named:
                config.load_incluster_config(configuration)
            else:
                config.load_kube_config(os.getenv("KUBECONFIG"), settings.context, configuration)
        except config.ConfigException as error:
            raise InputError(
                f"No cluster is set up: {error} Check `kubectl config get-contexts` and "
                "kubeflow.context."
            ) from error
        configuration.retries = _RETRIES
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
        with self.explained(), _unless(HTTPStatus.CONFLICT):
            made = self._batch.create_namespaced_job(self.namespace, job, **options)
            return str(made.metadata.uid)
        # An earlier try made it, and its answer was lost.
        return str(self.job(job["metadata"]["name"]).metadata.uid)

    def create_service(self, service: Manifest) -> None:
        with self.explained(), _unless(HTTPStatus.CONFLICT):
            self.core.create_namespaced_service(self.namespace, service, **_TIMEOUT)

    def likely_account(self) -> str | None:
        """Returns the first that exists of the service accounts which runs get by default."""
        with self.explained(), _unless(HTTPStatus.FORBIDDEN):
            listing = self.core.list_namespaced_service_account(self.namespace, **_TIMEOUT)
            names = {account.metadata.name for account in listing.items}
            return next((name for name in _ACCOUNTS if name in names), None)
        return OWN_ACCOUNT

    def delete_group(self, group: str) -> None:
        """Its Jobs, and with them their pods and Services."""
        with self.explained():
            self._batch.delete_collection_namespaced_job(
                self.namespace,
                label_selector=f"{GROUP}={group}",
                propagation_policy="Background",
                **_TIMEOUT,
            )

    def clean_up(self, group: str) -> None:
        """Deletes the group if it can, so that an outage hides neither a result nor an error."""
        try:
            self.delete_group(group)
        except UnreachableError as error:
            log.warning("The Jobs with the label %s=%s are left. %s", GROUP, group, error)

    def job(self, name: str) -> Any:
        with self.explained():
            return self._batch.read_namespaced_job(name, self.namespace, **_TIMEOUT)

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

    def wait_until_running(self, name: str, size: int) -> list[Any]:
        """Gives the pods once all have started, or the Job or one of them has failed."""
        deadline = time.monotonic() + self._patience
        while True:
            is_late = time.monotonic() > deadline
            with nullcontext() if is_late else suppress(UnreachableError):
                job, pods = self.job(name), self.pods(JOB, name)
                phases = [pod.status.phase for pod in pods]
                started = sum(phase in ("Running", "Succeeded") for phase in phases)
                if job_failure(job) or "Failed" in phases or started >= size:
                    return pods
                if is_late:
                    raise CroplineError(
                        f"The Job {name} isn't running after {duration(self._patience)} "
                        f"(kubeflow.start_minutes): {self._why_waiting(job, pods)}"
                    )
            time.sleep(POLL_SECONDS)

    def _why_waiting(self, job: Any, pods: list[Any]) -> str:
        if job.spec.suspend:
            return "It is suspended, as by Kueue until its queue has room."
        reasons = []
        for status in (pod.status for pod in pods if pod.status.phase == "Pending"):
            reasons += [c.message for c in status.conditions or () if c.type == "PodScheduled"]
            waiting = (container.state.waiting for container in status.container_statuses or ())
            reasons += [state.message or state.reason for state in waiting if state]
        if not any(reasons):  # A quota or an admission rule keeps the pods from being made.
            reasons = [f"See `kubectl -n {self.namespace} get events`."]
            # Kubeflow's own account may not list events.
            with self.explained(), _unless(HTTPStatus.FORBIDDEN):
                about = {"field_selector": f"involvedObject.name={job.metadata.name},type=Warning"}
                events = self.core.list_namespaced_event(self.namespace, **about, **_TIMEOUT)
                reasons = [event.message for event in events.items[-1:]]
        return " ".join(dict.fromkeys(filter(None, reasons))) or "Kubernetes gives no reason."
