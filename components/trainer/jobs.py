"""Takes each kind of examples to the job that trains on it."""

from typing import Any

from components.recipe.schema import Running, Training
from components.trainer.image_job import ImageJob
from components.trainer.record_job import RecordJob
from components.trainer.training import Job
from components.transform.transformed import Transformed

_KINDS: dict[str, type[Job[Any]]] = {"images": ImageJob, "records": RecordJob}


def open_job(examples: str, settings: Training, running: Running, workspace: str) -> Job[Any]:
    return _KINDS[Transformed.load(examples).kind](examples, settings, running, workspace)
