"""The Embedder's artifacts."""

from components.core.artifacts.embeddings import EMBEDDED
from components.core.models import gpu_setup
from components.core.recipe.schema import Beam, EmbedderSettings
from components.core.recipe.training import Resources
from components.core.stage.executor import Execution, StageExecutor
from components.embedder.embedding import EmbeddingPass


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        runtime = execution.runtime
        work = EmbeddingPass(
            execution.input("examples"),
            execution.input("transformed_examples"),
            EmbedderSettings.model_validate(execution.settings["embedding"]),
            execution.workspace,
            runtime["code_folder"],
        )
        resources = Resources.model_validate(runtime["resources"])
        threads = Beam.model_validate(runtime["beam"]).workers
        with gpu_setup.exact_inference(resources):
            work.compute(execution.workers().threaded(), resources, threads)
        embedded = work.save(execution.output("embeddings"), execution.run_id)
        execution.outputs["embeddings"].set_int_custom_property(EMBEDDED, embedded)
