"""ExampleGen's artifacts."""

from typing import Any

from components.errors import InputError
from components.example_gen import assignments, ingestion
from components.example_gen.sources import list_source
from components.recipe.data import SPLITS, Data
from components.stage.executor import Execution, StageExecutor, describe_examples


def data_of(settings: dict[str, Any], runtime: dict[str, Any]) -> Data:
    return Data.model_validate({**settings["data"], "path": runtime["path"]})


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        data = data_of(execution.settings, execution.runtime)
        listing = list_source(data)
        if (
            execution.runtime["fingerprint"]
            and execution.runtime["fingerprint"] != listing.fingerprint()
        ):
            raise InputError(
                "The interrupted run's examples are gone, or its data settings have changed. "
                "Run without --resume."
            )
        remembered = assignments.location(execution.workspace, data.split_version)
        dealt = assignments.load(remembered)
        overview = ingestion.survey(listing, data, dealt, execution.workers())
        folder = execution.output("examples")
        manifest = ingestion.store(
            listing, data, overview, folder, execution.workers(threads_only=True)
        )
        assignments.save(remembered, dealt)
        splits: list[str] = [split for split in SPLITS if manifest.shards(split)]
        describe_examples(execution.outputs["examples"], splits)
        execution.outputs["examples"].set_string_custom_property(
            "fingerprint", execution.properties["state"]
        )
