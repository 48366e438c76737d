"""The Trainer's artifacts."""

from components.core.errors import InputError
from components.core.recipe.schema import Running, Training
from components.core.stage.executor import SECONDS, Execution, StageExecutor
from components.trainer.jobs import open_job
from components.trainer.loop.devices import workers_in_cluster


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        if workers_in_cluster() > 1:
            raise InputError(
                "TF_CONFIG names several workers, and a pipeline runs on one. Start "
                "`cropline train` on each of them, and then `cropline run` without TF_CONFIG."
            )
        job = open_job(
            execution.input("examples"),
            Training.model_validate(execution.settings["training"]),
            Running.model_validate(execution.runtime["running"]),
            execution.workspace,
            execution.input("embeddings") if "embeddings" in execution.inputs else None,
        )
        job.run(execution.output("model"), execution.output("model_run"))
        # For the report, whose stage has no input from Transform.
        seconds = execution.inputs["examples"].get_float_custom_property(SECONDS)
        execution.outputs["model"].set_float_custom_property("transform_seconds", seconds)
