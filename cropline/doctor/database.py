"""Checks that ML Metadata's store opens."""

import copy

from components.core.errors import CroplineError, count
from components.core.recipe import Recipe
from components.core.storage import files
from cropline.doctor.finding import Finding
from pipelines.history import History
from pipelines.workspace import METADATA, Workspace


def check(workspace: Workspace, recipe: Recipe | None) -> Finding:
    workspace = copy.copy(workspace)
    workspace.mark = workspace.with_store(recipe.metadata.server if recipe else {})
    server = workspace.mark.metadata
    if not server and not files.info(workspace.path(METADATA)):
        return Finding("ok", f"The first run makes {METADATA} in the workspace.")
    try:
        runs = len(History(workspace).runs())
    except CroplineError as error:
        if not server:
            advice = "Restore it from a backup, or use a new workspace. serving/ keeps the models."
            raise CroplineError(*error.lines, advice) from error
        if recipe and recipe.kubeflow.image:
            remark = "That is no fault if only the cluster reaches it."
            return Finding.of_lines("warning", *error.lines, remark)
        raise
    return Finding("ok", f"Opened {workspace.mark.store}, with {count(runs, 'run')}.")
