"""Checks that a backbone of the Hugging Face hub is on this machine, or can be fetched."""

from components.core.models import hub
from components.core.recipe import Recipe
from cropline.doctor.finding import Finding
from pipelines.workspace import Workspace


def check(recipe: Recipe, workspace: Workspace | None) -> Finding:
    model = recipe.model
    name = model.backbone
    if not name.startswith(hub.PREFIX):
        return Finding("skipped", f"The backbone, {name}, isn't from the Hugging Face hub.")
    pinned = workspace.mark.revisions.get(name) if workspace else None
    revision = model.revision or pinned or hub.revision_of(model)
    if hub.has_weights(name, revision):
        return Finding("ok", f"{name} is on this machine.")
    megabytes = hub.megabytes_to_download(name, revision, model.weights == "pretrained")
    return Finding("ok", f"{name} can be fetched. The first run downloads {megabytes:,} MB.")
