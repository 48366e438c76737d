"""Kubeflow's own client, with a time limit, a token that is read again, and a private CA."""

import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kfp
import urllib3

from components.core.errors import InputError
from components.core.recipe.cluster import Kubeflow
from components.core.storage import files, text

TOKEN = "CROPLINE_KFP_TOKEN"
TIMEOUT_SECONDS = 30


def _existing(key: str, path: str) -> str:
    if not files.info(path := os.path.expanduser(path)):
        raise InputError(f"kubeflow.{key} {path} doesn't exist.")
    return path


def _token(settings: Kubeflow) -> str:
    if not settings.token_file:
        return os.getenv(TOKEN, "").strip()
    return text.decode(files.read(_existing("token_file", settings.token_file))).strip()


def _authority(settings: Kubeflow) -> str | None:
    if not settings.ca_file:
        return None
    try:
        ssl.create_default_context(cafile=(path := _existing("ca_file", settings.ca_file)))
    except ssl.SSLError as error:
        raise InputError(
            f"kubeflow.ca_file {settings.ca_file} holds no PEM certificate."
        ) from error
    return path


def _with_time_limit(request: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: request(*given, **named | {"_request_timeout": TIMEOUT_SECONDS})


class Client(kfp.Client):
    def __init__(self, host: str, settings: Kubeflow) -> None:
        self._settings = settings
        super().__init__(
            host,
            namespace=settings.namespace,
            existing_token=_token(settings),
            ssl_ca_cert=_authority(settings),
        )
        # All its methods share this object, and none takes a time limit.
        api = self._run_api.api_client
        api.request = _with_time_limit(api.request)

    def _load_config(self, *given: Any, **named: Any) -> Any:
        config = super()._load_config(*given, **named)
        config.retries = urllib3.Retry(total=3, connect=0, read=0, other=0)  # Only redirects.
        config.refresh_api_key_hook = self._read_token_again
        return config

    def _read_token_again(self, config: Any) -> None:
        """A service account's token lasts an hour, and the kubelet then replaces its file."""
        # A file that is being replaced may be missing or empty for a moment.
        with suppress(InputError, FileNotFoundError):
            if token := _token(self._settings):
                config.api_key["authorization"] = token

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Tries once, where KFP's own tries for 25 seconds and then hides the cause."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=TIMEOUT_SECONDS)

    def delete_schedule(self, recurring_run_id: str) -> None:
        """Lets its runs finish, where KFP's `delete_recurring_run` has Kubernetes delete them."""
        self._recurring_run_api.recurring_run_service_delete_recurring_run(
            recurring_run_id, propagation_policy="ORPHAN"
        )
