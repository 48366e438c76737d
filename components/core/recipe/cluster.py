"""The keys that say where a pipeline runs. None is in a cache key."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from components.core.recipe.section import KeyedError, Section
from components.core.stages import GPU_STAGES, STAGES

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=128)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Folder = Annotated[str, Field(pattern=r"^/.")]
Cores = Annotated[str, Field(pattern=r"^(\d+(\.\d+)?|\d+m)$")]
Memory = Annotated[str, Field(pattern=r"^\d+(\.\d+)?[KMGT]i?$")]
# Kubernetes' rules for a label's value, and for the name of a label, an annotation or a resource.
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"

VOLUME_MOUNT = "/volume"
CODE_MOUNT = "/code"
GPU = "nvidia.com/gpu"
MEMORY_VARIABLE = "CROPLINE_MEMORY_BYTES"
OWN_ACCOUNT = "cropline"  # The service account that `k8s/base` makes.
PASSWORDS = {"postgresql": "PGPASSWORD", "mysql": "MYSQL_PWD"}


class Metadata(Section):
    """ML Metadata's store: by default SQLite, in the workspace. The workspace remembers it."""

    postgresql: dict[str, Any] | None = None
    """`host`, `port`, `user`, `dbname`, `ssloption`. The password is read from PGPASSWORD."""
    mysql: dict[str, Any] | None = None
    """`host`, `port`, `user`, `database`, `ssl_options`. The password is read from MYSQL_PWD."""

    @property
    def server(self) -> dict[str, dict[str, Any]]:
        """The server's part of ML Metadata's ConnectionConfig. It is empty for SQLite."""
        return self.model_dump(exclude_none=True)

    @model_validator(mode="after")
    def _one_server(self) -> Self:
        if len(self.server) > 1:
            raise ValueError("takes postgresql or mysql, not both.")
        return self


class Toleration(Section):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] | None = None


def _cores(quantity: str) -> float:
    return float(quantity[:-1]) / 1000 if quantity.endswith("m") else float(quantity)


def in_bytes(quantity: str) -> int:
    return int(TypeAdapter(ByteSize).validate_python(f"{quantity}B"))


class Limits(Section):
    cpu: Cores | None = None
    """The most cores that the pod may use."""
    memory: Memory | None = None
    """Kubernetes kills a pod that takes more."""


class Pod(Section):
    cpu: Cores = "1"
    """Cores to request, as `4` or `500m`. Without a limit, the stage starts as many workers."""
    memory: Memory = "4Gi"
    """Memory to request. Without a limit, the stage fits its caches into it."""
    limits: Limits = Limits()
    gpus: NonNegativeInt = 0
    """With any, the stage runs in `gpu_image`."""
    gpu_resource: Annotated[str, Field(pattern=f"^{_DOMAIN}/{_WORD}$")] = GPU
    """The name under which nodes offer them, as `nvidia.com/mig-1g.10gb` with MIG."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The pod's labels, such as Kueue's `kueue.x-k8s.io/queue-name`."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """The pod's annotations."""
    priority_class: Name | None = None
    """A PriorityClass, for the workers and `--cluster`. Kubeflow can't give one to a task."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that its node must have."""
    tolerations: tuple[Toleration, ...] = ()
    """Each with `key`, `operator`, `value` and `effect`, as in Kubernetes."""
    retries: NonNegativeInt = 2
    """How often a [lost pod](../kubeflow.md#retries) or a failed group of workers starts again."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables. They show in the compiled pipeline, so a secret is refused.

    They can override the sizes that come from the pod's cores and memory: `LOKY_MAX_CPU_COUNT`,
    `OMP_NUM_THREADS`, `TF_NUM_INTRAOP_THREADS`, `TF_NUM_INTEROP_THREADS` and
    `CROPLINE_MEMORY_BYTES`.
    """
    secrets: dict[Variable, Annotated[str, Field(pattern=r"^[-a-z0-9.]+/[-\w.]+$")]] = Field(
        default_factory=dict
    )
    """Environment variables from Secrets, as `PGPASSWORD: SECRET/KEY`."""
    secret_files: dict[Name, Folder] = Field(default_factory=dict)
    """Secrets to mount, each with its folder."""

    @model_validator(mode="after")
    def _has_valid_metadata(self) -> Self:
        rule = "up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"
        for key in ("labels", "annotations"):
            for name, value in getattr(self, key).items():
                if not re.fullmatch(f"({_DOMAIN}/)?{_WORD}", name):
                    advice = f"After an optional `example.com/`, a name has {rule}."
                    raise KeyedError(key, f"can't have the name {name!r}. {advice}")
                if key == "labels" and not re.fullmatch(f"({_WORD})?", value):
                    raise KeyedError(f"{key}.{name}", f"can't be {value!r}. A label has {rule}.")
                if "{{" in value:
                    raise KeyedError(f"{key}.{name}", "can't hold `{{`, which Argo would fill in.")
        return self

    @property
    def environment(self) -> dict[str, str]:
        """`env`, and the pod's size for each library, which would otherwise take the node's."""
        cores = max(1, math.ceil(_cores(self.limits.cpu or self.cpu)))
        sizes = {
            "LOKY_MAX_CPU_COUNT": cores,  # joblib's `cpu_count`, which sizes cropline's own pools.
            "OMP_NUM_THREADS": cores,  # NumPy, scikit-learn and Arrow.
            "TF_NUM_INTRAOP_THREADS": cores,
            "TF_NUM_INTEROP_THREADS": max(2, cores),  # One of them may be waiting for input.
            MEMORY_VARIABLE: in_bytes(self.limits.memory or self.memory),
        }
        return {variable: str(size) for variable, size in sizes.items()} | self.env


class Kubeflow(Section):
    """No effect on a local run. [The guide](../kubeflow.md) has an example."""

    name: Name = "cropline"
    """Of the pipeline and of its schedule."""
    host: str | None = None
    """The address of Kubeflow Pipelines. By default KF_PIPELINES_ENDPOINT."""
    namespace: Name = "kubeflow"
    """Where the pods run: in a multi-user Kubeflow, your profile's."""
    experiment: str = "cropline"
    """It is made if need be."""
    service_account: Name | None = None
    """By default Kubeflow's own. Name it if it gives access to a bucket.

    Otherwise `--cluster` takes the first that exists of `cropline`, `default-editor` and
    `pipeline-runner`.
    """
    token_file: str | None = None
    """A file with a bearer token, read for each request. By default CROPLINE_KFP_TOKEN, if set."""
    ca_file: str | None = None
    """A PEM file with the authority that signed the host's certificate, if it is a private one."""
    context: str | None = None
    """The kubeconfig context for `--cluster` and `--wait`. By default the current one."""
    image: str | None = None
    """The stages' container image."""
    gpu_image: str | None = None
    """The image of stages with GPUs. By default `image`."""
    pull_secrets: tuple[Name, ...] = ()
    """For a private registry."""
    user: PositiveInt = 1000
    """The pods' user id, which must be able to write to the volume."""
    group: NonNegativeInt = 1000
    """The pods' group id."""
    volume: Name | None = "cropline-work"
    """The workspace's volume claim, mounted at `/volume`. Null, with a workspace in a bucket."""
    workspace: str = "workspace"
    """A folder on that volume, or a `gs://` or `s3://` address."""
    data_volume: Name | None = None
    """The data's claim. A relative `data.path` is on it or, without one, on `volume`."""
    data_mount: Folder = "/data"
    """Where it is mounted."""
    gpus: NonNegativeInt = 1
    """GPUs for the Embedder, and for each Trainer worker."""
    workers: PositiveInt = 1
    """Trainer pods. More than one run as a Job.

    A worker's failure starts them all again from the checkpoint. A solved head needs no workers.
    """
    start_minutes: PositiveFloat = 30.0
    """How long a Job's pods may take until all are running, with any time in Kueue's queue."""
    lease_minutes: PositiveFloat = 15.0
    """How long the workspace stays locked after a run's last sign of life.

    The nodes' clocks must agree to within that time.
    """
    pods: Pod = Pod()
    stages: dict[Literal[STAGES], Pod] = Field(default_factory=dict)  # type: ignore[valid-type]
    """By stage, the keys of `pods` that differ. Labels, annotations, env and secrets add up.

    The Embedder takes the Trainer's, unless it has its own.
    """

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if self.volume is None and "://" not in self.workspace:
            raise KeyedError("volume", "can be null only where kubeflow.workspace is in a bucket.")
        if self.data_volume and self.data_volume == self.volume:
            raise KeyedError("data_volume", "is kubeflow.volume, which is mounted. Leave it out.")
        if self.data_mount.rstrip("/") in (VOLUME_MOUNT, CODE_MOUNT):
            raise KeyedError("data_mount", f"can't be {self.data_mount}, which is taken.")
        return self

    @model_validator(mode="after")
    def _requests_are_within_limits(self) -> Self:
        pods = {"pods": self.pods} | {f"stages.{name}": self.pod(name) for name in self.stages}
        for where, pod in pods.items():
            for key, amount in (("cpu", _cores), ("memory", in_bytes)):
                request, limit = getattr(pod, key), getattr(pod.limits, key)
                if limit and amount(limit) < amount(request):
                    problem = f"is {limit}, which is below the pod's request of {request}."
                    raise KeyedError(f"{where}.limits.{key}", problem)
        return self

    def pod(self, stage: str) -> Pod:
        given = self.stages.get(stage) or self.stages.get(
            "trainer" if stage in GPU_STAGES else "", Pod()
        )
        own = {key: getattr(given, key) for key in given.model_fields_set}
        for key in ("labels", "annotations", "env", "secrets", "secret_files"):
            own[key] = getattr(self.pods, key) | getattr(given, key)
        limits = given.limits.model_dump(exclude_unset=True)
        own["limits"] = self.pods.limits.model_copy(update=limits)
        gpus = self.gpus if stage in GPU_STAGES else self.pods.gpus
        return self.pods.model_copy(update={"gpus": gpus} | own)

    def image_of(self, pod: Pod) -> str | None:
        return (self.gpu_image if pod.gpus else None) or self.image
