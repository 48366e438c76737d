"""Chooses between the transforms of images and of feature records."""

from components.core.artifacts.manifest import Manifest
from components.core.artifacts.transformed import Transformed
from components.core.recipe.schema import TransformSettings
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers
from components.transform import record_transformation, transformation


def transform(
    source: str,
    target: str,
    settings: TransformSettings,
    workers: Workers,
    previous: Previous | None = None,
) -> Transformed:
    manifest = Manifest.load(source)
    if manifest.overview.kind == "images":
        return transformation.transform(manifest, source, target, settings, workers, previous)
    return record_transformation.transform(manifest, source, target, workers, previous)
