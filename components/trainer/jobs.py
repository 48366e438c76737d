"""Chooses between the Trainer's jobs for images and for feature records."""

from typing import TYPE_CHECKING, Any, overload

from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.recipe.schema import Running, Training
from components.trainer.base_job import BaseJob
from components.trainer.embedding_job import EmbeddingJob

if TYPE_CHECKING:
    from components.trainer.training import Job


@overload
def open_job(examples: str, settings: Training, running: Running, workspace: str) -> "Job[Any]": ...


@overload
def open_job(
    examples: str,
    settings: Training,
    running: Running,
    workspace: str,
    embeddings: str | None,
    label_audit: str | None = None,
    originals: str | None = None,
) -> BaseJob: ...


def open_job(
    examples: str,
    settings: Training,
    running: Running,
    workspace: str,
    embeddings: str | None = None,
    label_audit: str | None = None,
    originals: str | None = None,
) -> BaseJob:
    if settings.model.small and not (embeddings and originals):
        raise InputError(
            "model.small is for images, and only `cropline run` teaches it. Remove it from the "
            "recipe, or give --set model.small=false."
        )
    if embeddings and settings.has_fixed_features:
        given = examples, settings, running, workspace, embeddings
        if settings.model.small and originals:
            from components.trainer.teaching.job import TeachingJob

            job: EmbeddingJob = TeachingJob(*given, originals)
        else:
            job = EmbeddingJob(*given)
        audit = LabelAudit.load(label_audit) if label_audit else LabelAudit()
        job.cropped_copies = job.copies_in_a_sample() if audit.is_skipped else audit.copies
        return job
    # Only the Keras loop's jobs import TensorFlow.
    from components.trainer.image_job import ImageJob
    from components.trainer.record_job import RecordJob

    if Transformed.load(examples).kind == "records":
        return RecordJob(examples, settings, running, workspace)
    if (looped := ImageJob(examples, settings, running, workspace)).has_one_class:
        raise looped.one_class_error(
            "use `cropline run` with a frozen backbone, stored embeddings and no augment"
        )
    return looped
