"""Checks the Kubeflow Pipelines and the Kubernetes that the recipe names. It only reads."""

from functools import partial

from components.core.errors import CroplineError
from components.core.recipe.cluster import Kubeflow
from cropline.doctor.finding import Finding
from pipelines.kubeflow.cluster import Cluster
from pipelines.kubeflow.service import Service

_TIMEOUT = {"_request_timeout": 30}


def check(settings: Kubeflow) -> Finding:
    if not settings.image:
        raise CroplineError("kubeflow.image is missing. Build one with `make image`, and name it.")
    lines = [
        _pipelines(settings) if settings.host else "Set kubeflow.host to check Kubeflow Pipelines.",
        _kubernetes(settings) if settings.context else "Set kubeflow.context to check Kubernetes.",
    ]
    return Finding("ok" if settings.host or settings.context else "skipped", *lines)


def _pipelines(settings: Kubeflow) -> str:
    service = Service(settings)
    # Its health check may need no token, and a listing does.
    lister = partial(service.client.list_experiments, namespace=settings.namespace)
    service.named(settings.experiment, lister, "experiments")
    return f"Kubeflow Pipelines at {settings.host} answers."


def _kubernetes(settings: Kubeflow) -> str:
    cluster, namespace = Cluster(settings), settings.namespace
    try:
        with cluster.explained():
            claims = cluster.core.list_namespaced_persistent_volume_claim(namespace, **_TIMEOUT)
            accounts = cluster.core.list_namespaced_service_account(namespace, **_TIMEOUT)
    except CroplineError as error:
        raise CroplineError(
            *error.lines,
            f"Check kubeflow.context, and that `kubectl --context {settings.context} -n "
            f"{namespace} get pvc,serviceaccounts` works.",
        ) from error
    wanted = [
        ("volume", "volume claim", claims),
        ("data_volume", "volume claim", claims),
        ("service_account", "service account", accounts),
    ]
    missing = [
        f"The namespace {namespace} has no {kind} {name} (kubeflow.{key})."
        for key, kind, listing in wanted
        if (name := getattr(settings, key))
        and name not in (item.metadata.name for item in listing.items)
    ]
    if missing:
        advice = "Correct the key, or make what is missing with the manifests in k8s/."
        raise CroplineError(*missing, advice)
    return f"The namespace {namespace} has each volume claim and account that the recipe names."
