"""The Evaluator's metrics, comparisons and checks."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from components.core.artifacts.decisions import Target
from components.core.errors import count, some
from components.core.storage.json_file import JsonFile

REPORT = "report.html"


def stated_chance(chance: float, level: float | None) -> str:
    """States a test's p-value, and the level that it was held to."""
    figure = f"p = {chance:.2g}" if chance >= 1e-4 else "p < 0.0001"
    return f"{figure}, at a level of {level:.2g}" if level else figure


class _AllowsNaN(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")


class ClassScore(_AllowsNaN):
    precision: float
    recall: float
    count: int
    auc: float | None = None  # Of a tag.


class Confusion(NamedTuple):
    label: str
    predicted: str
    number: int


class TargetScore(Target):
    value: float | None  # On the held-out examples, if any of them bear on it.
    interval: tuple[float, float]  # Of 95%.
    p_value: float = 1.0  # How often a model that meets the target would do so badly.


class DecisionScore(_AllowsNaN):
    """How the model's decisions do. The first three are shares of all items."""

    answered: float
    unsure: float
    unknown: float
    accuracy: float | None = None  # Of the answers.
    per_class: dict[str, ClassScore] = {}  # Abstaining counts as a miss.
    targets: list[TargetScore] = []
    # How often a model that calls twice `decision.unknown` unknown would do so with so many.
    unknown_p_value: float = 1.0
    # What always taking the likeliest class, or each likely tag, would give.
    metrics_without_rule: dict[str, float] = {}
    per_class_without_rule: dict[str, ClassScore] = {}


class Rate(BaseModel):
    """How many parts of one kind fail."""

    failed: int
    count: int
    interval: tuple[float, float]  # Of 95%, for their share.

    @property
    def share(self) -> float:
        return self.failed / max(self.count, 1)


class PassScore(BaseModel):
    """How the model tells defects from good parts."""

    auroc_interval: tuple[float, float] | None  # Of 95%. None where `auroc` is unmeasured.
    caught: Rate
    false_alarms: Rate
    by_kind: dict[str, Rate]  # Of defect.

    @property
    def sentence(self) -> str:
        bad, good = self.caught, self.false_alarms
        catches = f"Catches {bad.failed:,} of {count(bad.count, 'defect')}"
        fails = f"{good.failed:,} of {count(good.count, 'good part')}"
        if bad.count and good.count:
            return f"{catches}, and fails {fails}."
        if bad.count:
            return f"{catches}. Its false alarms are unmeasured."
        return f"Fails {fails}. Its catch rate is unmeasured."

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """By metric, for those that are measured."""
        rates = {"caught": self.caught, "false_alarms": self.false_alarms}
        auroc = {"auroc": self.auroc_interval} if self.auroc_interval else {}
        return auroc | {name: rate.interval for name, rate in rates.items() if rate.count}


class SliceScore(_AllowsNaN):
    slice: str
    value: str  # Empty for the examples that have none.
    examples: int
    metrics: dict[str, float]

    @property
    def title(self) -> str:
        return f"{self.slice} {self.value}" if self.value else f"no {self.slice}"


class OutputScore(_AllowsNaN):
    task: str
    items: int
    metrics: dict[str, float]
    main_metric: str = ""
    accuracy_interval: tuple[float, float] | None = None  # Of 95%.
    calibration_gap: float | None = None  # The expected calibration error, in ten bins.
    decisions: DecisionScore | None = None
    pass_or_fail: PassScore | None = None
    per_class: dict[str, ClassScore] = {}
    confusion: list[Confusion] = []


class Check(_AllowsNaN):
    passed: bool
    statement: str
    is_warning: bool = False  # It has passed, and the user should still hear of it.


def warning(statement: str) -> Check:
    return Check(passed=True, statement=statement, is_warning=True)


class Comparison(_AllowsNaN):
    """The metrics of the candidate and of an earlier model, on the classes that both know."""

    version: int
    in_service: bool
    examples: int = 0
    left_out: int = 0  # Held-out examples that the earlier model was trained on.
    new_classes: list[str] = []  # The candidate's, which the comparison leaves out.
    candidate: dict[str, float] = {}
    earlier: dict[str, float] = {}
    p_values: dict[str, float] = {}  # How often chance alone would make the candidate look so bad.
    level: float | None = None  # A p-value below it refuses the candidate.
    possible_loss: dict[str, float] = {}  # The largest true loss that this test doesn't rule out.

    @property
    def name(self) -> str:
        return f"version {self.version} ({'in service' if self.in_service else 'the best so far'})"

    @property
    def without(self) -> str:
        noun = "class" if len(self.new_classes) == 1 else "classes"
        return f", leaving out the new {noun} {some(self.new_classes)}" * bool(self.new_classes)


class Summary(_AllowsNaN):
    model: str
    metrics: dict[str, float]
    main_metrics: list[str]
    refusals: list[str]


class BesideTeacher(_AllowsNaN):
    """The metrics of a small model, and of the model that taught it."""

    student: dict[str, float]
    teacher: dict[str, float]


class Evaluation(_AllowsNaN, JsonFile):
    FILE = "evaluation.json"

    model: str = ""  # The candidate's id.
    engine: str = ""  # The one whose answers were scored, and that a CPU is to serve it with.
    split: str | None  # None where nothing is held out.
    counts: str  # What each metric counts: images, crops or records.
    examples: int = 0
    left_out: int = 0  # Held-out examples that the candidate or an ancestor was trained on.
    metrics: dict[str, float] = {}
    leaked: int = 0  # Held-out examples that have a copy in train. No figure counts them.
    outputs: dict[str, OutputScore] = {}
    slices: list[SliceScore] = []  # The worst first.
    comparisons: list[Comparison] = []
    beside_teacher: BesideTeacher | None = None
    checks: list[Check] = []
    best: list[str] = []  # The ids of the models that later candidates must measure up to.

    @property
    def blessed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def refusals(self) -> list[str]:
        return [check.statement for check in self.checks if not check.passed]

    @property
    def warnings(self) -> list[str]:
        return [check.statement for check in self.checks if check.is_warning]

    @property
    def answered(self) -> float | None:
        """The share of examples with a decision, on the output that gives the fewest."""
        scores = (score.decisions for score in self.outputs.values())
        return min((own.answered if own else 1.0 for own in scores), default=None)

    @property
    def pass_or_fail(self) -> PassScore | None:
        return next((own.pass_or_fail for own in self.outputs.values() if own.pass_or_fail), None)

    def summary(self) -> Summary:
        main = [
            score.main_metric if len(self.outputs) == 1 else f"{name}_{score.main_metric}"
            for name, score in self.outputs.items()
        ]
        return Summary(
            model=self.model, metrics=self.metrics, main_metrics=main, refusals=self.refusals
        )
