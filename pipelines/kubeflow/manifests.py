"""The Kubernetes objects that cropline makes itself. Their pods meet the restricted standard."""

import json
from typing import Any

from components.core.recipe.cluster import VOLUME_MOUNT, Kubeflow, Pod

Manifest = dict[str, Any]

GROUP = "cropline/group"
JOB = "cropline/job"
INDEX = "batch.kubernetes.io/job-completion-index"
_PORT = 2222
_GRACE_SECONDS = 120  # For a checkpoint.
_KEPT_SECONDS = 300


def job(name: str, group: str, settings: Kubeflow, pod: Pod, command: list[str]) -> Manifest:
    # The user's go on the Job too, which is where Kueue looks.
    labels = {"app.kubernetes.io/name": "cropline", **pod.labels, GROUP: group, JOB: name}
    volumes: dict[str, Manifest] = {
        "/tmp": {"emptyDir": {}},
        "/dev/shm": {"emptyDir": {"medium": "Memory"}},
        **{folder: {"secret": {"secretName": s}} for s, folder in pod.secret_files.items()},
    }
    if settings.volume:
        volumes[VOLUME_MOUNT] = {"persistentVolumeClaim": {"claimName": settings.volume}}
    secrets = {variable: source.split("/") for variable, source in pod.secrets.items()}
    gpus = {pod.gpu_resource: pod.gpus} if pod.gpus else {}
    container = {
        "name": "main",
        "image": settings.image_of(pod),
        "command": command,
        "env": [
            *({"name": variable, "value": value} for variable, value in pod.environment.items()),
            *(
                {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
                for variable, (secret, key) in secrets.items()
            ),
        ],
        "resources": {
            "requests": {"cpu": pod.cpu, "memory": pod.memory},
            "limits": pod.limits.model_dump(exclude_none=True) | gpus,
        },
        "volumeMounts": [{"name": f"v{n}", "mountPath": at} for n, at in enumerate(volumes)],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "serviceAccountName": settings.service_account,
        "automountServiceAccountToken": False,
        "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
        "priorityClassName": pod.priority_class,
        "nodeSelector": pod.node_selector,
        "tolerations": [each.model_dump(exclude_none=True) for each in pod.tolerations],
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": settings.user,
            "runAsGroup": settings.group,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": f"v{n}", **source} for n, source in enumerate(volumes.values())],
    }
    # A sidecar of Istio, which Kubeflow's namespaces inject, would keep the Job from ending.
    metadata = {
        "labels": {"sidecar.istio.io/inject": "false", **labels},
        "annotations": pod.annotations,
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": pod.annotations},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": metadata, "spec": spec},
        },
    }


def worker_job(name: str, group: str, settings: Kubeflow, command: list[str]) -> Manifest:
    group_job = job(name, group, settings, settings.pod("trainer"), command)
    size, pod = settings.workers, group_job["spec"]["template"]["spec"]
    group_job["spec"] |= {"completionMode": "Indexed", "completions": size, "parallelism": size}
    pod["subdomain"] = name
    cluster = json.dumps({"worker": [f"{name}-{n}.{name}:{_PORT}" for n in range(size)]})
    task = '{"type": "worker", "index": $(WORKER_INDEX)}'
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}
    pod["containers"][0]["env"] += [
        {"name": "WORKER_INDEX", "valueFrom": index},
        {"name": "TF_CONFIG", "value": f'{{"cluster": {cluster}, "task": {task}}}'},
    ]
    return group_job


def worker_service(name: str, job_uid: str) -> Manifest:
    """It gives each worker its name in the DNS, and goes when its Job does."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {JOB: name},
            "ports": [{"name": "tensorflow", "port": _PORT}],
        },
    }
