"""The result of the Validator's audit."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel

from components.core.artifacts.manifest import Choice, Doubt
from components.core.errors import count, some
from components.core.recipe.data import Audit
from components.core.storage import files
from components.core.storage.json_file import JsonFile

LAYOUT = "layout"  # The kind of finding that says that the source may have been misread.
REPORTS = "reports"  # In a workspace.
_CASES_WITH_FILES = 12


def stopped_report(workspace: str, run: str) -> str:
    """Returns the report's path for a stopped run. TFX deletes a failed stage's outputs."""
    return files.join(workspace, REPORTS, f"{run}.html")


class Case(NamedTuple):
    """One line of a finding: a file, a note, or both."""

    path: str = ""
    note: str = ""
    is_reason: bool = False
    box: str = ""

    @property
    def picture(self) -> str:
        """Names what the report shows of it: the path, and after a zero byte any box."""
        return f"{self.path}\0{self.box}" if self.box else self.path

    def __str__(self) -> str:
        if not self.path or not self.note:
            return self.path or self.note
        return f"{self.path}: {self.note}" if self.is_reason else f"{self.path} ({self.note})"


# What a check gives: its kind, its message, its cases, and the value that the limit bounds.
RawFinding = tuple[str, str, list[list[Case]], float]


class Finding(BaseModel):
    kind: str
    message: str
    cases: list[list[str]]  # The files or classes that it is about, with related ones together.
    files: list[list[str]] = []  # The `picture` of each entry of the first cases.
    value: float
    limit: float | None = None
    is_change: bool = False  # Against the data of the model in service.
    accepted: str | None = None  # The reason that was given to `run --accept`.
    choices: list[Choice] = []  # The ways to settle a doubt of the reading.

    @property
    def stops(self) -> bool:
        is_past = self.limit is not None and self.value > self.limit
        return bool(self.choices) or (is_past and not self.accepted)

    @property
    def excess(self) -> str:
        if self.choices:
            return "Choose one reading, on the command line or in the recipe."
        style = ".1f" if self.kind in ("imbalance", "size_shift") else ".1%"
        return f"That is {self.value:{style}}, past audit.max_{self.kind} ({self.limit:{style}})."

    def lines(self, most: int = 3) -> list[str]:
        most = min(most, 3) if self.choices else most
        shown = [some(case, 4) for case in self.cases[:most]]
        more = [f"and {len(self.cases) - most:,} more"] if len(self.cases) > most else []
        head = f"{self.message} {self.excess}" if self.stops else self.message
        head += f" Accepted: {self.accepted}" if self.accepted else ""
        lines = [head, *(f"    {line}" for line in shown + more)]
        for choice in self.choices:
            lines += [f"  For {choice.outcome}:", f"    {choice.options}"]
        return lines


def findings_of(
    checks: Iterable[RawFinding], limits: Audit, is_change: bool = False
) -> list[Finding]:
    return [
        Finding(
            kind=kind,
            message=message,
            cases=[list(map(str, case)) for case in cases],
            files=[[entry.picture for entry in case] for case in cases[:_CASES_WITH_FILES]],
            value=value,
            limit=getattr(limits, f"max_{kind}", None),
            is_change=is_change,
        )
        for kind, message, cases, value in checks
        if cases
    ]


def layout_findings(doubts: Iterable[Doubt]) -> list[Finding]:
    return [
        Finding(
            kind=LAYOUT,
            message=doubt.message,
            cases=[[path] for path in doubt.paths],
            files=[[path] for path in doubt.paths[:_CASES_WITH_FILES]],
            value=len(doubt.paths),
            choices=doubt.choices,
        )
        for doubt in doubts
    ]


class Changes(BaseModel):
    """How the images differ from those that the model in service saw."""

    added: int
    removed: int
    relabelled: int
    new_classes: list[str]


class AuditResult(JsonFile):
    FILE = "audit.json"

    unit: str = "image"  # Or "record".
    format: str
    sizes: dict[str, int]  # By split.
    boxes: int = 0
    class_counts: dict[str, dict[str, int]] = {}  # Images that hold each class, by split.
    box_counts: dict[str, int] = {}
    class_names: dict[str, str] = {}
    tag_counts: dict[str, dict[str, dict[str, int]]] = {}  # By output, tag and split.
    labels_from: str = ""
    splits_from: str = ""
    bit_depth: int | None = None
    features: dict[str, str] = {}  # Each one's type and shape.
    repairs: dict[str, int] = {}
    left_out: dict[str, int]
    findings: list[Finding]
    obstacle: str | None  # Why no model can be trained on this data, whatever the limits.
    changes: Changes | None = None
    accepted_in: str = ""  # The run whose `--accept` took a change of the data.

    def shown(self, label: str) -> str:
        """A class as people read it: a synset with its words."""
        return f"{self.class_names[label]} ({label})" if label in self.class_names else label

    @property
    def notes(self) -> list[str]:
        repaired = [f"{what[0].upper()}{what[1:]}: {n:,}." for what, n in self.repairs.items()]
        left_out = [
            f"Left out {count(number, self.unit)}: {'each' if number > 1 else 'it'} {why}."
            for why, number in self.left_out.items()
        ]
        scaled = f"The 16-bit images are read as {self.bit_depth}-bit; data.bit_depth overrides it."
        return [scaled] * bool(self.bit_depth) + repaired + left_out

    @property
    def origin(self) -> str:
        """A sentence that says which files gave the labels and which the splits."""
        splits = f"splits from {self.splits_from}" if self.splits_from else "splits by data.split"
        return f"Labels from {self.labels_from}; {splits}." if self.labels_from else ""

    @property
    def reasons_to_stop(self) -> list[str]:
        lines = [line for finding in self.findings if finding.stops for line in finding.lines(10)]
        if any(finding.stops and finding.is_change for finding in self.findings):
            lines.append(
                "Is the data all there, and as it should be? If the change is deliberate, run once "
                "with --accept REASON."
            )
        lines += [self.obstacle] if self.obstacle else []
        # A misread layout is often why the data can't be used.
        doubts = (finding for finding in self.findings if lines and finding.kind == LAYOUT)
        return lines + [line for finding in doubts if not finding.stops for line in finding.lines()]
