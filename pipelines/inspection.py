"""What a run would ingest, and what is wrong with it, without TensorFlow and without writing."""

from dataclasses import dataclass
from typing import Any

from components.core.artifacts.findings import AuditResult
from components.core.artifacts.manifest import Manifest
from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.stage.workers import Workers
from components.example_gen.source import open_source
from components.validator.audit import audit
from pipelines.workspace import Workspace


@dataclass(frozen=True)
class Inspection:
    manifest: Manifest
    audit: AuditResult

    def as_json(self) -> dict[str, Any]:
        rows = self.manifest.rows
        return {
            "format": self.audit.format,
            "classes": self.manifest.overview.classes,
            "class_names": self.audit.class_names,
            "images": rows("used", ["path", "label", "split", "width", "height", "boxes", "group"]),
            "quarantined": rows("quarantined", ["path", "reason"]),
            "left_out": rows("left_out", ["path", "reason"]),
            "examples": self.audit.sizes,
            "features": {
                name: profile.feature.model_dump()
                for name, profile in self.manifest.overview.features.items()
            },
            "repairs": self.audit.repairs,
            "findings": [
                {**finding.model_dump(exclude={"files"}), "stops": finding.stops}
                for finding in self.audit.findings
            ],
            "would_stop": bool(self.audit.reasons_to_stop),
        }


def inspect(recipe: Recipe, workspace: Workspace) -> Inspection:
    recipe = workspace.settled(recipe)
    source = open_source(recipe.data, recipe.code_folder)
    manifest = source.ingest(None, workspace.folder, Workers())
    in_service = serving.newest(workspace.serving)
    return Inspection(manifest, audit(manifest, recipe.audit, recipe.tasks, in_service))
