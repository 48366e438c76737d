"""What a run would ingest, and what is wrong with it, without TensorFlow and without writing."""

from dataclasses import dataclass
from typing import Any

from components.example_gen import assignments, ingestion
from components.example_gen.manifest import Manifest
from components.example_gen.sources import list_source
from components.recipe import Recipe
from components.stage.workers import Threads
from components.validator.audit import audit
from components.validator.findings import AuditResult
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
            "repairs": self.audit.repairs,
            "findings": [
                {**finding.model_dump(), "stops": finding.stops} for finding in self.audit.findings
            ],
            "would_stop": bool(self.audit.reasons_to_stop),
        }


def inspect(recipe: Recipe, workspace: Workspace) -> Inspection:
    listing = list_source(recipe.data)
    dealt = assignments.load(assignments.location(workspace.folder, recipe.data.split_version))
    overview = ingestion.survey(listing, recipe.data, dealt, Threads())
    manifest = Manifest.of(overview, listing.items)
    return Inspection(manifest, audit(manifest, recipe.audit))
