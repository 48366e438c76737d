"""The keys that say where a pipeline runs. None is in a cache key."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from components.core.recipe.section import KeyedError, Section
from components.core.stages import GPU_STAGES, STAGES

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=128)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Folder = Annotated[str, Field(pattern=r"^/.")]

VOLUME_MOUNT = "/volume"
CODE_MOUNT = "/code"
GPU = "nvidia.com/gpu"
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
    def _one_server_and_no_secret(self) -> Self:
        if len(self.server) > 1:
            raise ValueError("takes postgresql or mysql, not both.")
        for engine, settings in self.server.items():
            if "password" in settings:
                advice = f"would be stored and shown. Put it in the variable {PASSWORDS[engine]}."
                raise KeyedError(f"{engine}.password", advice)
        return self


class Toleration(Section):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] | None = None


class Pod(Section):
    cpu: Annotated[str, Field(pattern=r"^(\d+(\.\d+)?|\d+m)$")] = "1"
    """Cores to request, as `4` or `500m`."""
    memory: Annotated[str, Field(pattern=r"^\d+(\.\d+)?[KMGT]i?$")] = "4Gi"
    """Memory to request."""
    gpus: NonNegativeInt = 0
    """With any, the stage runs in `gpu_image`."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that its node must have."""
    tolerations: tuple[Toleration, ...] = ()
    """Each with `key`, `operator`, `value` and `effect`, as in Kubernetes."""
    retries: NonNegativeInt = 2
    """How often a failed pod, or a failed group of workers, starts again."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables. They show in the compiled pipeline."""
    secrets: dict[Variable, Annotated[str, Field(pattern=r"^[-a-z0-9.]+/[-\w.]+$")]] = Field(
        default_factory=dict
    )
    """Environment variables from Secrets, as `PGPASSWORD: SECRET/KEY`."""
    secret_files: dict[Name, Folder] = Field(default_factory=dict)
    """Secrets to mount, each with its folder."""


class Kubeflow(Section):
    """No effect on a local run. [The guide](kubeflow.md) has an example."""

    name: Name = "cropline"
    """Of the pipeline and of its schedule."""
    host: str | None = None
    """The address of Kubeflow Pipelines. By default KF_PIPELINES_ENDPOINT."""
    namespace: Name = "kubeflow"
    """Where the pods run: in a multi-user Kubeflow, your profile's."""
    experiment: str = "cropline"
    """It is made if need be."""
    service_account: Name = "cropline"
    """The one that `k8s/` makes."""
    token_file: str | None = None
    """A file with a bearer token. By default the token is in CROPLINE_KFP_TOKEN, if any."""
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
    """The workspace's volume claim, mounted at `/volume`. Null, with a `gs://` workspace."""
    workspace: str = "workspace"
    """A folder on that volume, or a `gs://` address."""
    data_volume: Name | None = None
    """The data's claim. A relative `data.path` is on it or, without one, on `volume`."""
    data_mount: Folder = "/data"
    """Where it is mounted."""
    gpus: NonNegativeInt = 1
    """GPUs for the Embedder, and for each Trainer worker."""
    workers: PositiveInt = 1
    """Trainer pods. More than one run as a Job."""
    start_minutes: PositiveFloat = 30.0
    """How long a Job's pods may take until all are running."""
    lease_minutes: PositiveFloat = 15.0
    """How long the workspace stays locked after a run's last sign of life."""
    pods: Pod = Pod()
    stages: dict[Literal[STAGES], Pod] = Field(default_factory=dict)  # type: ignore[valid-type]
    """By stage, the keys of `pods` that differ. `env` and both kinds of secrets are added."""

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if self.volume is None and "://" not in self.workspace:
            raise KeyedError("volume", "can be null only where kubeflow.workspace is in gs://.")
        if self.data_volume and self.data_volume == self.volume:
            raise KeyedError("data_volume", "is kubeflow.volume, which is mounted. Leave it out.")
        if self.data_mount.rstrip("/") in (VOLUME_MOUNT, CODE_MOUNT):
            raise KeyedError("data_mount", f"can't be {self.data_mount}, which is taken.")
        return self

    def pod(self, stage: str) -> Pod:
        given = self.stages.get(stage) or self.stages.get(
            "trainer" if stage in GPU_STAGES else "", Pod()
        )
        own = {key: getattr(given, key) for key in given.model_fields_set}
        for key in ("env", "secrets", "secret_files"):
            own[key] = getattr(self.pods, key) | getattr(given, key)
        gpus = self.gpus if stage in GPU_STAGES else self.pods.gpus
        return self.pods.model_copy(update={"gpus": gpus} | own)

    def image_of(self, pod: Pod) -> str | None:
        return (self.gpu_image if pod.gpus else None) or self.image
