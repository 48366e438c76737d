"""The reasons for some predictions, in an evaluation's artifact."""

from pydantic import BaseModel

from components.core.storage.json_file import JsonFile


class Neighbour(BaseModel):
    """A training example."""

    path: str
    number: int  # Its place among its image's boxes.
    label: str
    similarity: float


class Explanation(BaseModel):
    view: str  # What the network saw, as a JPEG in base64.
    heat: list[list[float]] = []  # From 0 to 1, how much each part of it spoke for the prediction.
    nearest: list[Neighbour] = []


class Explanations(JsonFile):
    FILE = "explanations.json"

    by_example: dict[int, Explanation] = {}
