"""What the embeddings say of the labels: findings, and the queue that `cropline review` shows."""

from typing import Literal

from pydantic import BaseModel

from components.core.artifacts.findings import Finding
from components.core.storage.json_file import JsonFile

TAG_SEPARATOR = ";"


class Picture(BaseModel):
    """An image, or one of its boxes."""

    path: str
    digest: str
    box: str = ""
    label: str | None = None  # A class, or tags.


class Question(Picture):
    """An example that a person should look at."""

    # The last two are in no queue: a person has looked for the image, and nothing doubts it.
    kind: Literal["suspect_label", "outlier", "conflict", "new", "example", "corrected"]
    column: str = ""  # Of the label in its table, where the model has several outputs.
    suggested: str | None = None
    score: float  # How doubtful it is, from 0 to 1.
    neighbours: list[Picture] = []
    section: str = ""  # For new photos, the group that it is shown in.


class LabelAudit(JsonFile):
    FILE = "labels.json"

    findings: list[Finding] = []
    queue: list[Question] = []  # The most doubtful first.
    copies: list[tuple[str, str]] = []  # The digests of each pair of images.
    is_skipped: bool = False  # The embeddings didn't fit in memory.
