"""The Trainer's artifacts."""

from tfx.utils import path_utils

from components.errors import InputError
from components.recipe.schema import Running, Training
from components.stage.executor import Execution, StageExecutor
from components.trainer.loop.devices import workers_in_cluster
from components.trainer.training import Job


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        if workers_in_cluster() > 1:
            raise InputError(
                "TF_CONFIG names several workers, and a pipeline runs on one. Start "
                "`cropline train` on each of them, and then `cropline run` without TF_CONFIG."
            )
        job = Job(
            execution.input("examples"),
            Training.model_validate(execution.settings["training"]),
            Running.model_validate(execution.runtime["running"]),
            execution.workspace,
        )
        saved_model = path_utils.serving_model_dir(execution.output("model"))
        job.publish(job.train(), saved_model, execution.output("model_run"))
