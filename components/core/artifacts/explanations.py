"""The reasons for a prediction, as the report and `predict --explain` show them."""

from pydantic import BaseModel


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
