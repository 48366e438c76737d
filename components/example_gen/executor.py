"""ExampleGen's artifacts."""

from typing import Any

from components.errors import InputError
from components.example_gen.checking import PASSING
from components.example_gen.source import Source, open_source
from components.recipe.data import SPLITS, Data
from components.stage import ledger
from components.stage.executor import Execution, StageExecutor, describe_examples

# The driver's listing, by its fingerprint. A second one could differ from what the key says.
LISTED: dict[str, Source] = {}


def source_of(settings: dict[str, Any], runtime: dict[str, Any]) -> Source:
    data = {**settings["data"], "targets": settings["targets"], "path": runtime["path"]}
    return open_source(Data.model_validate(data), runtime["code_folder"])


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        fingerprint = execution.properties["state"]
        if (source := LISTED.pop(fingerprint, None)) is None:
            source = source_of(execution.settings, execution.runtime)
            if source.fingerprint() != fingerprint:
                raise InputError(
                    "The interrupted run's examples are gone, or its data settings have changed. "
                    "Run without --resume."
                )
        manifest = source.ingest(
            execution.output("examples"),
            execution.workspace,
            execution.workers(),
            execution.previous("examples"),
        )
        examples = execution.outputs["examples"]
        splits = [split for split in SPLITS if manifest.shards(split)]
        describe_examples(examples, splits)
        examples.set_string_custom_property("fingerprint", fingerprint)
        reasons = (
            row["reason"]
            for s in ("quarantined", "left_out")
            for row in manifest.rows(s, ["reason"])
        )
        examples.set_int_custom_property(
            "provisional", int(any(r.endswith(PASSING) for r in reasons))
        )
        examples.set_string_custom_property("digest", manifest.digest)
        sizes = manifest.shard_sizes
        by_split = {split: sum(sizes[name] for name in manifest.shards(split)) for split in splits}
        examples.set_string_custom_property("sizes", ledger.dumps(by_split))
