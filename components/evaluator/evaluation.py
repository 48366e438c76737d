"""What the Evaluator found, as it is stored, printed and reported."""

from typing import Literal

from pydantic import BaseModel

from components import files

FILE = "evaluation.json"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"


class ClassScore(BaseModel):
    precision: float
    recall: float
    count: int


class Check(BaseModel):
    passed: bool
    statement: str


class Evaluation(BaseModel):
    split: str | None  # None where nothing is held out.
    counts: Literal["images", "crops"]  # What each metric counts.
    examples: int
    metrics: dict[str, float]
    per_class: dict[str, ClassScore]
    checks: list[Check]

    @property
    def blessed(self) -> bool:
        return all(check.passed for check in self.checks)

    def save(self, folder: str) -> None:
        files.write(files.join(folder, FILE), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, folder: str) -> "Evaluation":
        return cls.model_validate_json(files.read(files.join(folder, FILE)))
