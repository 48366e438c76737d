"""Checks that the data can be read, and that the workspace can be written."""

import shutil
import uuid
from pathlib import Path

from components.core.errors import CroplineError
from components.core.recipe import Recipe
from components.core.storage import files
from components.example_gen import source
from components.example_gen.folder import archives
from components.example_gen.ingestion import ImageSource
from cropline.doctor.finding import Finding
from pipelines.workspace import Workspace

_LEAST_FREE_GB = 1


def check_data(recipe: Recipe) -> tuple[Finding, bool]:
    """Also says whether the data is known to be feature records. Nothing is downloaded."""
    data, path = recipe.data, recipe.data.path
    if recipe.kubeflow.image and not files.is_url(path) and not Path(path).exists():
        message = "It isn't on this machine. On the cluster, a run's first task checks it."
        return Finding("skipped", message), False
    if source.is_address(path):
        return Finding("skipped", f"{path} is fetched when a run starts."), False
    source.check_exists(data)
    if archives.is_archive(path):
        return Finding("ok", f"The archive {path} is there."), False
    try:
        is_images = isinstance(source.open_source(data, recipe.code_folder), ImageSource)
    except OSError as error:
        raise CroplineError(
            f"{error.filename or path} can't be read: {error.strerror}. Let this user read it."
        ) from error
    kind = "images" if is_images else "feature records"
    return Finding("ok", f"{path} holds {kind}. `cropline inspect` audits them."), not is_images


def check_workspace(workspace: Workspace) -> Finding:
    folder = nearest = workspace.folder
    if not files.is_url(folder):  # A workspace that doesn't exist yet isn't made.
        nearest = str(next(p for p in (Path(folder), *Path(folder).parents) if p.exists()))
    probe = files.join(nearest, f".probe-{uuid.uuid4().hex}")
    try:
        files.write(probe, b"cropline")
        files.read(probe)
        workspace.remove_probe(probe)
    except OSError as error:
        raise CroplineError(
            f"The workspace {folder} can't be written: {error.strerror}. Check that {nearest} is "
            "a folder or bucket that this user may write to, or choose another with --workspace."
        ) from error
    if files.is_url(folder):
        return Finding("ok", f"{folder} can be written.")
    free = shutil.disk_usage(nearest).free / 1e9
    if free < _LEAST_FREE_GB:
        advice = "Make room, as `cropline prune` does, or choose another with --workspace."
        return Finding("warning", f"The disk of {folder} has only {free:.1f} GB free. {advice}")
    return Finding("ok", f"{folder} can be written, and has {free:,.0f} GB free.")
