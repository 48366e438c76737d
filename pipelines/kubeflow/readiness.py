"""The checks of a run's first task, so that no GPU waits for a run that can't work."""

from components.core.errors import CroplineError, InputError
from components.core.recipe import Recipe
from components.core.recipe.cluster import VOLUME_MOUNT
from components.core.storage import files
from components.example_gen import source
from components.example_gen.ingestion import ImageSource
from components.trainer import identity
from pipelines import announcing
from pipelines.kubeflow import volumes
from pipelines.workspace import Workspace


def check(recipe: Recipe, workspace: Workspace, run: str) -> None:
    announcing.check(recipe)
    _data(recipe)
    identity.of_code(recipe.training, recipe.code_folder)
    _backbone(recipe, workspace)
    if recipe.kubeflow.workers > 1:
        from pipelines.kubeflow import workers

        workers.check_permission(recipe.kubeflow, run)


def _data(recipe: Recipe) -> None:
    settings, path = recipe.kubeflow, recipe.data.path
    try:
        source.check_exists(recipe.data)
        if not files.is_url(path) and files.is_folder(path) and not files.names(path):
            raise InputError(f"The data folder {path} is empty.")
    except (InputError, PermissionError) as error:
        claim = settings.data_volume or settings.volume
        mount = settings.data_mount if settings.data_volume else VOLUME_MOUNT
        raise InputError(
            *(error.lines if isinstance(error, InputError) else [str(error)]),
            f"In a pod, the volume {claim} is at {mount}, and is read as user "
            f"{settings.user}. A relative data.path starts there.",
        ) from error
    volumes.warn_of_writable_data(settings)


def _backbone(recipe: Recipe, workspace: Workspace) -> None:
    if recipe.model.is_users or recipe.model.backbone in ("small_cnn", "mlp"):
        return
    from components.core.models import classifier

    try:
        classifier.backbone(workspace.pinned(recipe).training, recipe.code_folder)
    except CroplineError:
        # Feature records don't use it, and only a listing tells the kind of the data.
        if isinstance(source.open_source(recipe.data, recipe.code_folder), ImageSource):
            raise
