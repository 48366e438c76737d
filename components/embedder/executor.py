"""The Embedder's work."""

from components.core.artifacts.embeddings import EMBEDDED
from components.core.recipe.schema import Beam, EmbedderSettings
from components.core.recipe.training import Resources
from components.core.stage.metadata import Properties
from components.core.stage.workers import Workers
from components.embedder.embedding import EmbeddingPass


def embed(
    examples: str,
    transformed_examples: str,
    embeddings: str,
    settings: EmbedderSettings,
    workspace: str,
    code_folder: str,
    resources: Resources,
    beam: Beam,
    workers: Workers,
    run_id: str = "",
) -> Properties:
    work = EmbeddingPass(examples, transformed_examples, settings, workspace, code_folder)
    work.compute(workers.threaded(), resources, beam.workers)
    return {"embeddings": {EMBEDDED: work.save(embeddings, run_id)}}
