"""The result of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from components.core.artifacts.evaluation import REPORT, Evaluation
from components.core.artifacts.findings import AuditResult
from components.core.artifacts.label_audit import LabelAudit
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.transformed import Transformed
from components.core.errors import CroplineError
from components.core.registry import damage, serving
from components.core.stage.metadata import EMBEDDED, from_json
from components.core.storage import files
from pipelines import notebooks
from pipelines.history import Step
from pipelines.workspace import Workspace

NOT_BLESSED = 3


class StageResult(NamedTuple):
    state: str  # ran or cached.
    seconds: float
    outputs: dict[str, str]  # Each artifact's folder.


@dataclass
class RunResult:
    """A run's artifacts and verdict. Those of a stage that didn't run are None.

    A notebook shows it as the report.
    """

    workspace: Workspace
    id: str = ""
    stages: dict[str, StageResult] = field(default_factory=dict)
    waiting: str | None = None  # Why `retrain.min_new_examples` ended the run before training.
    kind: str | None = None  # Of the examples: images or records.
    _accepted_now: str | None = None
    _embedded: dict[str, int] = field(default_factory=dict)

    def add(self, stage: str, step: Step | None, seconds: float | None = None) -> None:
        # TFX's launcher returns as usual when an input is missing.
        if step is None or not step.is_done:
            raise CroplineError(f"The {stage} stage couldn't start: one of its inputs is missing.")
        self.stages[stage] = StageResult(step.state, seconds or step.seconds, step.outputs)
        self._accepted_now = from_json(step.fact("pushed_model", "accepted"))
        counts = (step.fact(output, EMBEDDED) or 0 for output in step.outputs)
        self._embedded[stage] = sum(counts) if step.state == "ran" else 0
        if stage == "example_gen":
            self.kind = Manifest.overview_of(step.outputs["examples"]).kind

    @property
    def embedded(self) -> int:
        """How many examples went through the Embedder's backbone in this run."""
        return sum(self._embedded.values())

    @property
    def outputs(self) -> dict[str, str]:
        """The folder of each artifact that the run has so far, by its name."""
        return {name: path for own in self.stages.values() for name, path in own.outputs.items()}

    def output(self, stage: str, name: str) -> str | None:
        return self.stages[stage].outputs[name] if stage in self.stages else None

    @property
    def audit(self) -> AuditResult | None:
        folder = self.output("validator", "audit")
        return AuditResult.load(folder) if folder else None

    @property
    def label_audit(self) -> LabelAudit | None:
        folder = self.output("label_audit", "label_audit")
        return LabelAudit.load(folder) if folder else None

    @property
    def transformed(self) -> Transformed | None:
        folder = self.output("transform", "transformed_examples")
        return Transformed.load(folder) if folder else None

    @property
    def evaluation(self) -> Evaluation | None:
        folder = self.output("evaluator", "evaluation")
        return Evaluation.load(folder) if folder else None

    @property
    def report(self) -> str | None:
        """The path of the HTML report."""
        folder = self.output("evaluator", "evaluation")
        return files.join(folder, REPORT) if folder else None

    @property
    def metrics(self) -> dict[str, float]:
        """The gate's figures, by name."""
        return evaluation.metrics if (evaluation := self.evaluation) else {}

    @property
    def blessed(self) -> bool | None:
        """Whether the gate passed the model."""
        return evaluation.blessed if (evaluation := self.evaluation) else None

    @property
    def model(self) -> str | None:
        """The folder of the model in service, which after a refusal is the earlier one."""
        return self.workspace.model_in_service

    @property
    def version(self) -> serving.Version | None:
        """The version in service, if that is this run's model."""
        newest, evaluation = serving.newest(self.workspace.serving), self.evaluation
        return newest if newest and evaluation and newest.card.id == evaluation.model else None

    @property
    def accepted(self) -> str | None:
        """The reason for which this run's model is in service, although the gate refused it."""
        return self._accepted_now or version.release.accepted if (version := self.version) else None

    @property
    def withheld(self) -> str | None:
        """Why a rollback keeps this run's model out of service."""
        evaluation = self.evaluation
        return serving.obstacle(evaluation.model, self.workspace.serving) if evaluation else None

    @cached_property
    def damaged(self) -> str | None:
        """Says that the model in service is damaged, and what to do, if the run left it so."""
        return damage.in_service(self.workspace.serving)

    @property
    def exit_status(self) -> int:
        if self.blessed is False and not self.accepted:
            return NOT_BLESSED
        # A run that was to end earlier couldn't have replaced the damaged model.
        return int("pusher" in self.stages and bool(self.damaged))

    def _repr_html_(self) -> str | None:
        return notebooks.framed(self.report)

    def as_json(self) -> dict[str, Any]:
        """Returns what `cropline run --json` prints."""
        audit, transformed, evaluation = self.audit, self.transformed, self.evaluation
        return {
            "run": self.id,
            "stages": {
                name: {**stage._asdict(), "seconds": round(stage.seconds, 3)}
                for name, stage in self.stages.items()
            },
            "classes": list(audit.class_counts) if audit else [],
            "examples": transformed.examples if transformed else {},
            "embedded": self.embedded,
            "metrics": self.metrics,
            "answered": evaluation and evaluation.answered,
            "evaluation": evaluation and evaluation.model_dump(exclude={"metrics", "best"}),
            "blessed": self.blessed,
            "accepted": self.accepted,
            "withheld": self.withheld,
            "damaged": self.damaged,
            "waiting": self.waiting,
            "model": self.model,
            "report": self.report,
        }


class Observer:
    """Is told of each stage as a run goes."""

    def started(self, stage: str, stages: list[str]) -> None:
        """`stages` are all that this run has a use for."""

    def finished(self, stage: str, result: RunResult) -> None: ...
