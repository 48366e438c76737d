"""Chooses between the Trainer's jobs for images and for feature records."""

from typing import Any

from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.transformed import Transformed
from components.core.recipe.schema import Running, Training
from components.trainer.embedding_job import EmbeddingJob
from components.trainer.image_job import ImageJob
from components.trainer.record_job import RecordJob
from components.trainer.training import Job


def open_job(
    examples: str,
    settings: Training,
    running: Running,
    workspace: str,
    embeddings: str | None = None,
    label_audit: str | None = None,
) -> Job[Any]:
    if embeddings and settings.has_fixed_features:
        job = EmbeddingJob(examples, settings, running, workspace, embeddings)
        job.cropped_copies = LabelAudit.load(label_audit).copies if label_audit else []
        return job
    kind = ImageJob if Transformed.load(examples).kind == "images" else RecordJob
    return kind(examples, settings, running, workspace)
