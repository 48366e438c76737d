"""The Trainer's work."""

from components.core.errors import InputError
from components.core.recipe.schema import Running, Training
from components.core.stage.metadata import SECONDS, Properties
from components.trainer.cluster import workers_in_cluster
from components.trainer.jobs import open_job


def train(
    examples: str,
    model: str,
    model_run: str,
    settings: Training,
    running: Running,
    workspace: str,
    embeddings: str | None = None,
    label_audit: str | None = None,
    originals: str | None = None,
    input_properties: Properties | None = None,
) -> Properties:
    if workers_in_cluster() > 1:
        raise InputError(
            "TF_CONFIG names several workers, and a pipeline runs on one. Start "
            "`cropline train` on each of them, and then `cropline run` without TF_CONFIG."
        )
    job = open_job(examples, settings, running, workspace, embeddings, label_audit, originals)
    job.run(model, model_run)
    # For the report, whose stage has no input from Transform.
    seconds = input_properties["examples"].get(SECONDS, 0.0) if input_properties else 0.0
    return {"model": {"transform_seconds": seconds}}
