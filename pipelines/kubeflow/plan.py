"""The recipe as it is sent to the pods, where its relative paths are resolved."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from components.core.errors import InputError
from components.core.recipe import Recipe, loading, upgrading
from components.core.recipe.cluster import CODE_MOUNT, VOLUME_MOUNT, Kubeflow
from components.core.recipe.credentials import refuse_secrets
from components.core.storage import files

# The task that fails the run if the gate refused the model, and the Pusher's output that starts it.
REFUSED = "refused"
TUNE = "tune"  # The only task of the pipeline that `submit --tune` starts.
ANNOUNCE = "announce"  # The exit handler, if the recipe has a webhook or MLflow.
_SHAPE_THE_PODS = ("kubeflow", "metadata", "notify")
_FOR_THE_CLIENT = ("host", "token_file", "ca_file", "context", "experiment")
_FORMAT = "recipe_format"  # In a pod's argument, unless an earlier release submitted it.


def literal(text: str) -> str:
    """JSON in which Kubernetes, Argo and Kubeflow find no `$(...)` or `{{...}}` to fill in."""
    return text.replace("$", r"\u0024").replace("{{", r"\u007b\u007b")


@dataclass(frozen=True)
class Plan:
    values: dict[str, Any]  # The recipe's keys, as they were written.
    tunes: bool = False

    @classmethod
    def of(cls, target: str, overrides: Iterable[str] = ()) -> "Plan":
        """Reads the recipe of a file or a data folder, and nothing else."""
        plan = cls(loading.values_of(target, overrides))
        if not plan.settings.image:
            raise InputError(
                "kubeflow.image is missing. Build and push one with `make image push IMAGE=...`, "
                "and name it there."
            )
        if files.is_url(plan.workspace) and not plan.recipe.metadata.server:
            raise InputError(
                "A kubeflow.workspace in a bucket needs metadata.postgresql or metadata.mysql."
            )
        return plan

    @classmethod
    def of_argument(cls, argument: str) -> "Plan":
        """Reads the recipe that a pod was given."""
        values = json.loads(argument)
        return cls(values if values.pop(_FORMAT, None) else upgrading.from_schedule(values))

    @cached_property
    def recipe(self) -> Recipe:
        recipe = loading.checked(Recipe, self.values)
        home = recipe.kubeflow.data_mount if recipe.kubeflow.data_volume else VOLUME_MOUNT
        return loading.placed(recipe, home, CODE_MOUNT)

    @property
    def settings(self) -> Kubeflow:
        return self.recipe.kubeflow

    @property
    def name(self) -> str:
        """The pipeline's. Tuning has its own, so that a schedule never takes it for its newest."""
        return self.settings.name + f"-{TUNE}" * self.tunes

    @property
    def announces(self) -> bool:
        return bool(self.recipe.notify.webhook_env or self.recipe.tracking.mlflow)

    @property
    def workspace(self) -> str:
        return files.join(VOLUME_MOUNT, self.settings.workspace)

    @property
    def argument(self) -> str:
        """The recipe as a pod's command-line argument."""
        ours = {k: v for k, v in self.values["kubeflow"].items() if k not in _FOR_THE_CLIENT}
        return literal(json.dumps(self.values | {"kubeflow": ours, _FORMAT: 2}))

    def with_parameters(self, data_path: str, overrides: Sequence[str]) -> "Plan":
        for key in map(loading.key_of, overrides):
            if key.partition(".")[0] in _SHAPE_THE_PODS:
                raise _fixed_key(key)
        values = loading.overridden(self.values, overrides)
        if data_path:
            values["data"] = {**values["data"], "path": data_path}
        refuse_secrets({key: values[key] for key in values.keys() - _SHAPE_THE_PODS})
        if (plan := Plan(values)).recipe.tracking.mlflow != self.recipe.tracking.mlflow:
            raise _fixed_key("tracking.mlflow")
        return plan


def _fixed_key(key: str) -> InputError:
    return InputError(
        f"{key} shapes the pods, so a run can't override it. Change the recipe, and submit it "
        "again."
    )
