"""The outcome of an audit, as it is stored, printed and reported."""

from pydantic import BaseModel

from components import files
from components.errors import count, some

FILE = "audit.json"


class Finding(BaseModel):
    kind: str
    message: str
    cases: list[
        list[str]
    ]  # The files or classes that it is about; those of one case belong together.
    value: float
    limit: float | None = None

    @property
    def stops(self) -> bool:
        return self.limit is not None and self.value > self.limit

    @property
    def excess(self) -> str:
        style = ".1f" if self.kind == "imbalance" else ".1%"
        return f"That is {self.value:{style}}, past audit.max_{self.kind} ({self.limit:{style}})."

    def lines(self, most: int = 3) -> list[str]:
        shown = [some(case, 4) for case in self.cases[:most]]
        more = [f"and {len(self.cases) - most:,} more"] if len(self.cases) > most else []
        head = f"{self.message} {self.excess}" if self.stops else self.message
        return [head, *(f"    {line}" for line in shown + more)]


class AuditResult(BaseModel):
    format: str
    images: dict[str, int]  # By split.
    boxes: int
    class_counts: dict[str, dict[str, int]]  # Images that hold each class, by split.
    box_counts: dict[str, int]
    class_names: dict[str, str]
    repairs: dict[str, int]
    left_out: dict[str, int]
    findings: list[Finding]
    obstacle: str | None  # Why no model can be trained on this data, whatever the limits.

    def shown(self, label: str) -> str:
        """A class as people read it: a synset with its words."""
        return f"{self.class_names[label]} ({label})" if label in self.class_names else label

    @property
    def notes(self) -> list[str]:
        repaired = [f"Repaired, {what}: {number:,}." for what, number in self.repairs.items()]
        left_out = [
            f"Left out {count(number, 'image')}: {'each' if number > 1 else 'it'} {why}."
            for why, number in self.left_out.items()
        ]
        return repaired + left_out

    @property
    def reasons_to_stop(self) -> list[str]:
        lines = [line for finding in self.findings if finding.stops for line in finding.lines(10)]
        return lines + ([self.obstacle] if self.obstacle else [])

    def save(self, folder: str) -> None:
        files.write(files.join(folder, FILE), self.model_dump_json().encode())

    @classmethod
    def load(cls, folder: str) -> "AuditResult":
        return cls.model_validate_json(files.read(files.join(folder, FILE)))
