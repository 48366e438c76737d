"""Takes each kind of examples to the module that transforms it."""

from components.example_gen.manifest import Manifest
from components.recipe.schema import Cutting
from components.stage.sealing import Previous
from components.stage.workers import Workers
from components.transform import record_transformation, transformation
from components.transform.transformed import Transformed

_KINDS = {"images": transformation.transform, "records": record_transformation.transform}


def transform(
    source: str, target: str, cutting: Cutting, workers: Workers, previous: Previous | None = None
) -> Transformed:
    manifest = Manifest.load(source)
    return _KINDS[manifest.overview.kind](manifest, source, target, cutting, workers, previous)
