"""The Embedder's work."""

from components.core.artifacts.transformed import Transformed
from components.core.recipe.schema import Beam, EmbedderSettings, Training
from components.core.recipe.training import Resources
from components.core.registry.good_classes import good_classes
from components.core.stage.metadata import EMBEDDED, Properties
from components.core.stage.workers import Workers
from components.embedder.embedding import EmbeddingPass


def needs_patches(transformed_examples: str, training: Training, workspace: str) -> bool:
    """Says whether the model will pass or fail parts, and so remember the good ones' patches."""
    return good_classes(training, Transformed.load(transformed_examples), workspace) is not None


def embed(
    examples: str,
    transformed_examples: str,
    embeddings: str,
    settings: EmbedderSettings,
    training: Training,
    workspace: str,
    code_folder: str,
    resources: Resources,
    beam: Beam,
    workers: Workers,
    run_id: str = "",
) -> Properties:
    given = examples, transformed_examples, settings, workspace, code_folder
    work = EmbeddingPass(
        *given, keeps_patches=needs_patches(transformed_examples, training, workspace)
    )
    work.compute(workers.threaded(), resources, beam.workers)
    return {"embeddings": {EMBEDDED: work.save(embeddings, run_id)}}
