"""Transform's artifacts."""

from components.core.recipe.schema import TransformSettings
from components.core.stage.executor import Execution, StageExecutor, describe_examples
from components.transform.kinds import transform


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        summary = transform(
            execution.input("examples"),
            execution.output("transformed_examples"),
            TransformSettings.model_validate(execution.settings["cutting"]),
            execution.workers(),
            execution.previous("transformed_examples"),
        )
        describe_examples(execution.outputs["transformed_examples"], list(summary.shards))
