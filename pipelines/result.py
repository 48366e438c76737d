"""What a run gave."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from components import files
from components.evaluator.evaluation import REPORT, Evaluation
from components.transform.transformed import Transformed
from components.validator.findings import AuditResult
from pipelines.workspace import Workspace


class StageResult(NamedTuple):
    state: str  # ran or cached.
    seconds: float
    outputs: dict[str, str]  # Each artifact's folder.


@dataclass
class RunResult:
    """What a stage after `--until` would have given is None."""

    workspace: Workspace
    stages: dict[str, StageResult] = field(default_factory=dict)

    def output(self, stage: str, name: str) -> str | None:
        return self.stages[stage].outputs[name] if stage in self.stages else None

    @property
    def audit(self) -> AuditResult | None:
        folder = self.output("validator", "audit")
        return AuditResult.load(folder) if folder else None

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
        folder = self.output("evaluator", "evaluation")
        return files.join(folder, REPORT) if folder else None

    def as_json(self) -> dict[str, Any]:
        audit, transformed, evaluation = self.audit, self.transformed, self.evaluation
        return {
            "stages": {
                name: {**stage._asdict(), "seconds": round(stage.seconds, 3)}
                for name, stage in self.stages.items()
            },
            "classes": list(audit.class_counts) if audit else [],
            "examples": transformed.examples if transformed else {},
            "metrics": evaluation.metrics if evaluation else {},
            "evaluation": evaluation and evaluation.model_dump(exclude={"metrics", "best"}),
            "blessed": evaluation and evaluation.blessed,
            "model": self.workspace.model_in_service,
            "report": self.report,
        }


class Observer:
    """Is told of each stage as a run goes."""

    def started(self, stage: str) -> None: ...

    def finished(self, stage: str, result: RunResult) -> None: ...
