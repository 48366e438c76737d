"""Transform's work. It chooses between images and feature records."""

from components.core.artifacts.manifest import Manifest
from components.core.recipe.schema import TransformSettings
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.transform import feature_records, images


def transform(
    examples: str,
    transformed_examples: str,
    settings: TransformSettings,
    workers: Workers,
    previous: SealedArtifact | None = None,
) -> None:
    manifest, folders = Manifest.load(examples), (examples, transformed_examples)
    if manifest.overview.kind == "images":
        images.transform(manifest, *folders, settings, workers, previous)
    else:
        feature_records.transform(manifest, *folders, workers, previous)
