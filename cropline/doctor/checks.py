"""The checks of a recipe and of what it needs. ML Metadata, KFP and TensorFlow are loaded late."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import util
from pathlib import Path

from components.core.errors import CroplineError, count
from components.core.models import hub
from components.core.recipe import Recipe
from components.core.recipe.training import Resources
from components.core.storage import files
from components.example_gen import source
from components.example_gen.folder import archives
from components.example_gen.ingestion import ImageSource
from components.trainer import identity
from cropline import recipes
from cropline.doctor.finding import Finding, NotCheckedError
from pipelines.workspace import METADATA, Workspace

_S3_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_LEAST_FREE_GB = 1


@dataclass
class Checks:
    """Each public method checks the part of its name. None downloads or leaves anything."""

    target: str | None
    overrides: Sequence[str]
    folder: str  # That of --workspace.
    failed: set[str]  # The parts that have failed so far.
    holds_records: bool = False

    @cached_property
    def _recipe(self) -> Recipe:
        if self.target is None:
            raise NotCheckedError("Give a recipe or a data folder to check this.")
        if "recipe" in self.failed:
            raise NotCheckedError("Mend the recipe first.")
        return recipes.load(self.target, self.overrides)

    @property
    def _recipe_if_any(self) -> Recipe | None:
        return None if self.target is None or "recipe" in self.failed else self._recipe

    def _workspace(self) -> Workspace:
        if "storage" in self.failed:
            raise NotCheckedError("Mend the storage first.")
        on_cluster = recipe.kubeflow.workspace if (recipe := self._recipe_if_any) else ""
        self._require_endpoint(on_cluster)
        return Workspace(on_cluster if files.is_url(on_cluster) else self.folder)

    def _require_endpoint(self, path: str) -> None:
        """Without the pods' endpoint, a check would ask Amazon for a bucket of the same name."""
        if not path.startswith("s3://") or any(map(os.getenv, _S3_ENDPOINTS)):
            return
        pod = self._recipe.kubeflow.pod("check")
        if any(name in pod.env or name in pod.secrets for name in _S3_ENDPOINTS):
            raise NotCheckedError(
                f"Only the pods have the endpoint of {path}, and a run's first task checks it. To "
                "check it from here, set AWS_ENDPOINT_URL and the credentials."
            )

    def recipe(self) -> Finding:
        recipe = self._recipe
        identity.of_code(recipe.training, recipe.code_folder)  # It finds the user's modules.
        if recipe.tracking.wandb and not util.find_spec("wandb"):
            raise CroplineError("tracking.wandb needs the wandb extra: pip install wandb.")
        # On the cluster, a run's first task checks these.
        if (recipe.notify.webhook_env or recipe.tracking.mlflow) and not recipe.kubeflow.image:
            from pipelines import announcing

            announcing.check(recipe)
        return Finding("ok", "Its keys are valid.")

    def data(self) -> Finding:
        recipe, path = self._recipe, self._recipe.data.path
        self._require_endpoint(path)
        if recipe.kubeflow.image and not files.is_url(path) and not Path(path).exists():
            message = "It isn't on this machine. On the cluster, a run's first task checks it."
            return Finding("skipped", message)
        if source.is_address(path):
            return Finding("skipped", f"{path} is fetched when a run starts.")
        source.check_exists(recipe.data)
        if archives.is_archive(path):
            return Finding("ok", f"The archive {path} is there.")
        try:
            opened = source.open_source(recipe.data, recipe.code_folder)
        except OSError as error:
            raise CroplineError(
                f"{error.filename or path} can't be read: {error.strerror}. Let this user read it."
            ) from error
        self.holds_records = not isinstance(opened, ImageSource)
        kind = "feature records" if self.holds_records else "images"
        return Finding("ok", f"{path} holds {kind}. `cropline inspect` audits them.")

    def storage(self) -> Finding:
        workspace = self._workspace()
        folder = nearest = workspace.folder
        if not files.is_url(folder):  # A workspace that doesn't exist yet isn't made.
            nearest = str(next(p for p in (Path(folder), *Path(folder).parents) if p.exists()))
        try:
            workspace.probe(nearest, b"cropline")
        except OSError as error:
            raise CroplineError(
                f"The workspace {folder} can't be written: {error.strerror}. Check that {nearest} "
                "is a folder or bucket that this user may write to, or choose another with "
                "--workspace."
            ) from error
        if files.is_url(folder):
            return Finding("ok", f"{folder} can be written.")
        free = shutil.disk_usage(nearest).free / 1e9
        if free < _LEAST_FREE_GB:
            advice = "Make room, as `cropline prune` does, or choose another with --workspace."
            return Finding("warning", f"The disk of {folder} has only {free:.1f} GB free. {advice}")
        return Finding("ok", f"{folder} can be written, and has {free:,.0f} GB free.")

    def database(self) -> Finding:
        from pipelines.history import History

        workspace, recipe = self._workspace(), self._recipe_if_any
        workspace.mark = workspace.with_store(recipe.metadata.server if recipe else {})
        server = workspace.mark.metadata
        if not server and not files.info(workspace.path(METADATA)):
            return Finding("ok", f"The first run makes {METADATA} in the workspace.")
        try:
            runs = len(History(workspace).runs())
        except CroplineError as error:
            if server and recipe and recipe.kubeflow.image:
                remark = "That is no fault if only the cluster reaches it."
                return Finding("warning", *error.lines, remark)
            raise
        return Finding("ok", f"Opened {workspace.mark.store}, with {count(runs, 'run')}.")

    def hub(self) -> Finding:
        if self.holds_records:
            return Finding("skipped", "Feature records need no backbone from the hub.")
        model = self._recipe.model
        name, pinned = model.backbone, None
        if not name.startswith(hub.PREFIX):
            return Finding("skipped", f"The backbone, {name}, isn't from the Hugging Face hub.")
        with suppress(NotCheckedError):
            pinned = self._workspace().mark.revisions.get(name)
        revision = model.revision or pinned or hub.revision_of(model)
        if hub.has_weights(name, revision):
            return Finding("ok", f"{name} is on this machine.")
        megabytes = hub.megabytes_to_download(name, revision, model.weights == "pretrained")
        return Finding("ok", f"{name} can be fetched. The first run downloads {megabytes:,} MB.")

    def cluster(self) -> Finding:
        if not self._recipe.kubeflow.model_fields_set:
            return Finding("skipped", "The recipe names no cluster.")
        from cropline.doctor import cluster

        return cluster.check(self._recipe.kubeflow)

    def gpus(self) -> Finding:
        from cropline.doctor import gpus

        return gpus.check(recipe.resources if (recipe := self._recipe_if_any) else Resources())
