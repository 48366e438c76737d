"""Pipelines and runs, through Kubeflow's own client."""

import contextlib
import io
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import urllib3
from kfp_server_api import ApiException

from components.core import digests
from components.core.errors import CroplineError, InputError
from components.core.progress import log
from components.core.recipe.cluster import Kubeflow
from components.core.stages import STAGES
from components.core.storage import files
from pipelines.kubeflow.compiler import compiled, warn_of_unused_keys
from pipelines.kubeflow.connection import TOKEN, Client
from pipelines.kubeflow.plan import REFUSED, TUNE, Plan

RETRY_ADVICE = "Argo restarts a pre-empted pod once k8s/argo-retries.yaml has been applied."
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_POLL_SECONDS = 2
_MOST_MISSED_POLLS = 60


class _RequestError(CroplineError):
    def __init__(self, *lines: str, status: int = 0) -> None:
        super().__init__(*lines)
        self.status = status  # Of HTTP, or 0 if there was no answer.

    @property
    def may_pass(self) -> bool:
        """A token that has expired may soon be replaced."""
        return self.status in (0, 401, 429) or self.status >= 500


class Service:
    def __init__(self, settings: Kubeflow) -> None:
        self.settings = settings
        host = (settings.host or os.getenv("KF_PIPELINES_ENDPOINT") or "").rstrip("/")
        if not host.startswith(("http://", "https://")):
            raise InputError(
                "kubeflow.host must be the address of Kubeflow Pipelines, as http://localhost:8080 "
                "after `kubectl -n kubeflow port-forward service/ml-pipeline-ui 8080:80`."
            )
        self._host = host
        with self.explained(), warnings.catch_warnings(action="ignore"):
            self.client = Client(host, settings)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the client's errors into messages, and keeps its links off standard output."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except ApiException as error:
            raise self._refusal(error) from error
        except (OSError, urllib3.exceptions.HTTPError) as error:
            cause = getattr(error, "reason", error)
            advice = (
                "If a private authority signed its certificate, give that in kubeflow.ca_file."
                if "CERTIFICATE_VERIFY_FAILED" in str(cause)
                else "Check kubeflow.host, and that a port-forward is still running."
            )
            raise _RequestError(
                f"Kubeflow at {self._host} can't be reached: {cause}. {advice}"
            ) from error

    def _refusal(self, error: ApiException) -> _RequestError:
        try:
            body = json.loads(error.body)
            cause = body["message" if "message" in body else "error_message"]  # As uploads say.
        except (TypeError, ValueError, KeyError):
            cause = error.reason
        told = f"Kubeflow at {self._host} refused ({error.status}): {cause}"
        if error.status != 401 and re.search("service account|serviceaccounts", str(cause)):
            advice = (
                "Leave kubeflow.service_account out, or have it allowed. It may have to be in the "
                "API server's ALLOWEDSERVICEACCOUNTS, and with several users you may need the verb "
                "`use` on it."
            )
            return _RequestError(told, advice, status=error.status)
        advice = {
            401: f"Give a valid bearer token, in {TOKEN} or in kubeflow.token_file.",
            403: f"Is kubeflow.namespace ({self.settings.namespace}) yours?",
            404: "Behind Kubeflow's dashboard, kubeflow.host ends in /pipeline.",
        }.get(error.status, "")
        return _RequestError(*filter(None, [told, advice]), status=error.status)

    def named(self, name: str, lister: Callable[..., Any], field: str) -> list[Any]:
        """Returns the entries with this name, from every page of a listing."""
        wanted = {"operation": "EQUALS", "key": "display_name", "stringValue": name}
        matches: list[Any] = []
        token = ""
        while True:
            with self.explained():
                page = lister(page_token=token, filter=json.dumps({"predicates": [wanted]}))
            matches += getattr(page, field) or []
            if not (token := page.next_page_token):
                return matches

    @cached_property
    def experiment(self) -> str:
        settings = self.settings
        with self.explained():
            made = self.client.create_experiment(settings.experiment, namespace=settings.namespace)
        if not made.experiment_id:
            raise CroplineError(
                f"{self._host} answers, but not as Kubeflow Pipelines does. If that is a login "
                f"page, give a bearer token in {TOKEN}."
            )
        return str(made.experiment_id)

    def upload(self, plan: Plan) -> dict[str, str]:
        """Returns the ids of the pipeline and of its version, which is named by its contents."""
        warn_of_unused_keys(self.settings)
        _ = self.experiment  # It tells a login page from Kubeflow.
        try:
            return self._upload(plan, retry_policy=True)
        except _RequestError as error:
            # The API tells no version. 2.16 answers an unknown field with 500, and 2.17 with 400.
            if error.status not in (400, 500):
                raise
        version = self._upload(plan, retry_policy=False)
        log.info("This Kubeflow takes no retry policy. %s", RETRY_ADVICE)
        return version

    def _upload(self, plan: Plan, retry_policy: bool) -> dict[str, str]:
        name, namespace, client = plan.name, self.settings.namespace, self.client
        with tempfile.TemporaryDirectory() as folder:
            files.write(path := files.join(folder, "pipeline.yaml"), compiled(plan, retry_policy))
            version = f"{name}-{digests.of_bytes(files.read(path))[:12]}"
            lister = partial(client.list_pipelines, namespace=namespace)
            pipelines = self.named(name, lister, "pipelines")
            with self.explained():
                pipelines = pipelines or [client.upload_pipeline(path, name, namespace=namespace)]
            pipeline = pipelines[0].pipeline_id
            lister = partial(client.list_pipeline_versions, pipeline)
            versions = self.named(version, lister, "pipeline_versions")
            with self.explained():
                versions = versions or [client.upload_pipeline_version(path, version, pipeline)]
        return {"pipeline_id": pipeline, "version_id": versions[0].pipeline_version_id}

    def schedules(self) -> list[Any]:
        """Oldest first. There are several only after a replacement that failed half-way."""
        lister = partial(self.client.list_recurring_runs, namespace=self.settings.namespace)
        schedules = self.named(self.settings.name, lister, "recurring_runs")
        return sorted(schedules, key=lambda each: each.created_at)

    def create(self, make: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """Makes a run or a schedule in the experiment, with the recipe's service account."""
        experiment = self.experiment
        with self.explained():
            return make(experiment, *given, service_account=self.settings.service_account, **named)

    def start(self, plan: Plan, accept: str = "") -> dict[str, str]:
        version = self.upload(plan)
        name = f"{plan.name} {datetime.now(UTC):%Y-%m-%d %H:%M}"
        parameters = {"accept": accept} if accept else {}
        run = self.create(self.client.run_pipeline, name, params=parameters, **version)
        return {"run": run.run_id, "url": self.url("runs", run.run_id), **version}

    def url(self, kind: str, identifier: str) -> str:
        return f"{self._host}/#/{kind}/details/{identifier}"

    def follow(self, run: str) -> tuple[str, list[str]]:
        """Tells each task's state until the run ends. Gives its state, and the failed tasks."""
        told: dict[str, str] = {}
        missed = 0
        while True:
            try:
                with self.explained():
                    status = self.client.get_run(run)
            except _RequestError as error:
                if not error.may_pass:
                    raise
                if (missed := missed + 1) > _MOST_MISSED_POLLS:
                    url = self.url("runs", run)
                    raise CroplineError(*error.lines, f"The run goes on: {url}") from error
            else:
                missed, states = 0, _states(status)
                for name in (name for name in states if told.get(name) != states[name]):
                    log.info("%s: %s", name, states[name].lower())
                told = states
                if status.state in _ENDED:
                    return status.state, [name for name in told if told[name] == "FAILED"]
            time.sleep(_POLL_SECONDS)


def _states(run: Any) -> dict[str, str]:
    """Kubeflow also lists its drivers and each retry, under longer names."""
    tasks = run.run_details.task_details or () if run.run_details else ()
    states = {str(task.display_name).replace("-", "_"): task.state for task in tasks}
    return {name: states[name] for name in ("check", *STAGES, REFUSED, TUNE) if states.get(name)}
