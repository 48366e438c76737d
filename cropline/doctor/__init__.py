"""Checks each part that a run needs. A check imports its libraries late, as any may be broken."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from components.core.errors import CroplineError
from cropline import recipes
from cropline.doctor import install
from cropline.doctor.finding import Finding

if TYPE_CHECKING:
    from components.core.recipe import Recipe
    from pipelines.workspace import Workspace

_S3_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


class _NotCheckedError(Exception):
    """The check needs a part that is missing, or that has failed already."""


def examine(
    target: str | None, overrides: Sequence[str], workspace: str
) -> Iterator[tuple[str, Finding]]:
    """Yields each part's name and finding. One that fails doesn't keep the others from a check."""
    checks = _Checks(target, overrides, workspace)
    for part, check in checks.by_part.items():
        try:
            finding = check()
        except _NotCheckedError as reason:
            finding = Finding("skipped", str(reason))
        except CroplineError as error:
            finding = Finding.of_lines("failed", *error.lines)
        except Exception as error:
            finding = Finding("failed", f"{type(error).__name__}: {str(error).strip()[-400:]}")
            if "install" in checks.failed:
                finding = Finding("skipped", "Mend the install first.")
        if finding.state == "failed":
            checks.failed.add(part)
        yield part, finding


class _Checks:
    def __init__(self, target: str | None, overrides: Sequence[str], workspace: str) -> None:
        self._target, self._overrides, self._folder = target, overrides, workspace
        self.failed: set[str] = set()
        self._holds_records = False
        self.by_part: dict[str, Callable[[], Finding]] = {
            "install": install.check,
            "recipe": self._check_recipe,
            "data": self._check_data,
            "storage": self._check_storage,
            "database": self._check_database,
            "hub": self._check_hub,
            "cluster": self._check_cluster,
            "gpus": self._check_gpus,  # Last, since a faulty driver can end the process.
        }

    @cached_property
    def _recipe(self) -> "Recipe":
        if self._target is None:
            raise _NotCheckedError("Give a recipe or a data folder to check this.")
        if "recipe" in self.failed:
            raise _NotCheckedError("Mend the recipe first.")
        return recipes.load(self._target, self._overrides)

    @property
    def _recipe_if_any(self) -> "Recipe | None":
        try:
            return self._recipe
        except _NotCheckedError:
            return None

    @property
    def _workspace(self) -> "Workspace":
        from components.core.storage import files
        from pipelines.workspace import Workspace

        if "storage" in self.failed:
            raise _NotCheckedError("Mend the storage first.")
        on_cluster = recipe.kubeflow.workspace if (recipe := self._recipe_if_any) else ""
        self._require_endpoint(on_cluster)
        return Workspace(on_cluster if files.is_url(on_cluster) else self._folder)

    def _require_endpoint(self, path: str) -> None:
        """Without the pods' endpoint, a check would ask Amazon for a bucket of the same name."""
        if not path.startswith("s3://") or any(map(os.getenv, _S3_ENDPOINTS)):
            return
        pod = self._recipe.kubeflow.pod("check")
        if any(name in pod.env or name in pod.secrets for name in _S3_ENDPOINTS):
            raise _NotCheckedError(
                f"Only the pods have the endpoint of {path}, and a run's first task checks it. To "
                "check it from here, set AWS_ENDPOINT_URL and the credentials."
            )

    def _check_recipe(self) -> Finding:
        from components.trainer import identity

        recipe = self._recipe
        identity.of_code(recipe.training, recipe.code_folder)  # It finds the user's modules.
        if recipe.tracking.wandb:
            install.check_wandb()
        return Finding("ok", "Its keys are valid.")

    def _check_data(self) -> Finding:
        from cropline.doctor import storage

        self._require_endpoint(self._recipe.data.path)
        finding, self._holds_records = storage.check_data(self._recipe)
        return finding

    def _check_storage(self) -> Finding:
        from cropline.doctor import storage

        return storage.check_workspace(self._workspace)

    def _check_database(self) -> Finding:
        from cropline.doctor import database

        return database.check(self._workspace, self._recipe_if_any)

    def _check_hub(self) -> Finding:
        from cropline.doctor import backbone

        if self._holds_records:
            return Finding("skipped", "Feature records need no backbone from the hub.")
        workspace = None
        with suppress(_NotCheckedError):
            workspace = self._workspace
        return backbone.check(self._recipe, workspace)

    def _check_cluster(self) -> Finding:
        settings = self._recipe.kubeflow
        if not settings.model_fields_set:
            return Finding("skipped", "The recipe names no cluster.")
        from cropline.doctor import cluster

        return cluster.check(settings)

    def _check_gpus(self) -> Finding:
        from components.core.recipe.training import Resources
        from cropline.doctor import gpus

        return gpus.check(recipe.resources if (recipe := self._recipe_if_any) else Resources())
