"""Pipelines and runs, through Kubeflow's own client."""

import contextlib
import io
import json
import os
import socket
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

import kfp
import urllib3
from kfp_server_api import ApiException

from components.core import digests
from components.core.errors import CroplineError, InputError
from components.core.progress import log
from components.core.recipe.cluster import Kubeflow
from components.core.stages import STAGES
from components.core.storage import files, text
from pipelines.kubeflow.compiler import compile_to
from pipelines.kubeflow.plan import Plan

TOKEN = "CROPLINE_KFP_TOKEN"
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_POLL_SECONDS = 2
_MOST_MISSED_POLLS = 60


class _UnreachableError(CroplineError):
    pass


class _Client(kfp.Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Tries once, where KFP's own tries for 25 seconds and then hides the cause."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=30)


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
            # The client would wait without end for a host that doesn't answer.
            parts = urlsplit(host)
            socket.create_connection((parts.hostname, parts.port or parts.scheme), 15).close()
            self.client = _Client(host, namespace=settings.namespace, existing_token=self._token())

    def _token(self) -> str | None:
        if not (path := self.settings.token_file):
            return os.getenv(TOKEN, "").strip() or None
        if not files.info(path := os.path.expanduser(path)):
            raise InputError(f"kubeflow.token_file {path} doesn't exist.")
        return text.decode(files.read(path)).strip()

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the client's errors into messages, and keeps its links off standard output."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except ApiException as error:
            raise self._refusal(error) from error
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _UnreachableError(
                f"Kubeflow at {self._host} can't be reached: {getattr(error, 'reason', error)}. "
                "Check kubeflow.host, and that a port-forward is still running."
            ) from error

    def _refusal(self, error: ApiException) -> CroplineError:
        try:
            cause = json.loads(error.body)["message"]
        except (TypeError, ValueError, KeyError):
            cause = error.reason
        advice = {
            401: f"Give a valid bearer token, in {TOKEN} or in kubeflow.token_file.",
            403: f"Is kubeflow.namespace ({self.settings.namespace}) yours?",
            404: "Behind Kubeflow's dashboard, kubeflow.host ends in /pipeline.",
        }.get(error.status, "")
        kind = _UnreachableError if error.status in (0, 502, 503, 504) else CroplineError
        return kind(f"Kubeflow at {self._host} refused ({error.status}): {cause}\n{advice}".strip())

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
        name, namespace, client = self.settings.name, self.settings.namespace, self.client
        with tempfile.TemporaryDirectory() as folder:
            compile_to(plan, path := files.join(folder, "pipeline.yaml"))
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

    def start(self, plan: Plan, accept: str = "") -> dict[str, str]:
        experiment, version = self.experiment, self.upload(plan)
        with self.explained():
            run = self.client.run_pipeline(
                experiment,
                f"{self.settings.name} {datetime.now(UTC):%Y-%m-%d %H:%M}",
                params={"accept": accept} if accept else {},
                service_account=self.settings.service_account,
                **version,
            )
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
            except _UnreachableError:
                if (missed := missed + 1) > _MOST_MISSED_POLLS:
                    raise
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
    return {name: states[name] for name in ("check", *STAGES) if states.get(name)}
