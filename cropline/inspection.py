"""What a run would ingest, and what is wrong with it, without TensorFlow and without writing."""

import math
from dataclasses import dataclass, field
from typing import Any

from components.core.artifacts.findings import AuditResult
from components.core.artifacts.manifest import Manifest
from components.core.errors import count
from components.core.models import cuda
from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.stage.workers import Workers
from components.core.storage import text
from components.example_gen import fates
from components.example_gen.ingestion import ImageSource
from components.example_gen.item import Item
from components.example_gen.source import list_source
from components.validator import one_class
from components.validator.audit import audit
from pipelines.workspace import Workspace


@dataclass(frozen=True)
class Inspection:
    manifest: Manifest
    audit: AuditResult
    files: dict[str, int]  # How many of the folder's files had each fate.
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)  # By path, then by output.
    good_class: str | None = None  # The only class of train, if a run takes it for good parts.

    @property
    def files_line(self) -> str:
        words = {"labels": "read as labels", "left_out": "left out"}
        parts = (f"{size:,} {words.get(fate, fate)}" for fate, size in self.files.items() if size)
        return f"{count(sum(self.files.values()), 'file')}: {', '.join(parts)}."

    @property
    def one_class_line(self) -> str:
        if self.good_class is None:
            return ""
        return (
            f"train has one class, {self.good_class}, so a run takes all of it for good parts. The "
            "model will fail any part that differs from them."
        )

    def as_json(self) -> dict[str, Any]:
        rows = self.manifest.rows
        images = rows("used", ["path", "label", "split", "width", "height", "boxes", "group"])
        for image in images if self.targets else ():
            image["targets"] = self.targets[image["path"]]
        return {
            "format": self.audit.format,
            "classes": self.manifest.overview.classes,
            "good_class": self.good_class,
            "class_names": self.audit.class_names,
            "labels_from": self.audit.labels_from,
            "splits_from": self.audit.splits_from or None,
            "bit_depth": self.audit.bit_depth,
            "rendering": self.manifest.overview.rendering.model_dump(mode="json"),
            "tags": {name: list(tags) for name, tags in self.audit.tag_counts.items()},
            "images": images,
            "quarantined": rows("quarantined", ["path", "reason"]),
            "left_out": rows("left_out", ["path", "reason"]),
            "files": self.files,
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
            "reasons_to_stop": self.audit.reasons_to_stop,
        }


def inspect(recipe: Recipe, workspace: Workspace) -> Inspection:
    with cuda.limited_to(0):  # Some formats are read with TensorFlow.
        source = list_source(recipe.data, recipe.code_folder, workspace.folder)
        manifest = source.ingest(None, workspace.folder, Workers())
    in_service = serving.baseline(workspace.serving)
    items = source.listing.used if isinstance(source, ImageSource) and recipe.outputs else []
    targets = {text.storable(item.path): _targets(item, recipe) for item in items}
    result = audit(manifest, recipe.audit, recipe.tasks, in_service)
    good_class = one_class.judge(result, manifest.overview, recipe.training, recipe.crop.mode)
    return Inspection(manifest, result, fates.count_files(source), targets, good_class)


def _targets(item: Item, recipe: Recipe) -> dict[str, Any]:
    """Returns an image's label for each output: a class, a list of tags, or a number."""
    targets: dict[str, Any] = {}
    for name, output in recipe.outputs.items():
        values = (item.targets or {})[output.label or name]
        is_void = not values or (isinstance(values[0], float) and not math.isfinite(values[0]))
        targets[name] = values if output.kind == "multi_label" else None if is_void else values[0]
    return targets
