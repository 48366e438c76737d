"""ExampleGen's artifacts."""

import pickle
from typing import Any

from components.core.artifacts.manifest import TRANSIENT, Manifest
from components.core.errors import InputError
from components.core.progress import log
from components.core.recipe.data import SPLITS, Data
from components.core.stage import metadata_json
from components.core.stage.executor import Execution, StageExecutor, describe_examples
from components.core.storage import files
from components.example_gen.ingestion import ChangedFileError
from components.example_gen.source import Source, open_source

SPLIT_VERSION = "split_version"  # An artifact's property: under which its splits were stored.


def listing_file(examples: str, fingerprint: str) -> str:
    """Where the driver leaves its listing. A second listing could differ from the cache key's."""
    return files.join(examples.rsplit("/", 2)[0], ".system", f"listing-{fingerprint}")


def source_of(settings: dict[str, Any], runtime: dict[str, Any]) -> Source:
    paths = {name: runtime[name] for name in ("path", "corrections")}
    data = Data.model_validate({**settings["data"], "targets": settings["targets"], **paths})
    return open_source(data, runtime["code_folder"], runtime["workspace"])


def _ingest(source: Source, execution: Execution) -> Manifest:
    """Reuses the previous examples' checks, unless a file turns out to have changed unnoticed."""
    folder, previous = execution.output("examples"), execution.previous("examples")
    try:
        return source.ingest(folder, execution.workspace, execution.workers(), previous)
    except ChangedFileError:
        source = source_of(execution.settings, execution.runtime)
        # A change that shows in the listing happened during this run, and the next one takes it.
        if previous is None or source.fingerprint() != execution.properties["state"]:
            raise
    log.warning("A file has changed and kept its size and time, so all the files are read again.")
    for name in files.names(folder):
        files.remove(files.join(folder, name))
    return source.ingest(folder, execution.workspace, execution.workers())


class Executor(StageExecutor):
    def execute(self, execution: Execution) -> None:
        fingerprint = execution.properties["state"]
        if files.info(listing := listing_file(execution.output("examples"), fingerprint)):
            source = pickle.loads(files.read(listing))
            files.remove(listing)
        else:
            source = source_of(execution.settings, execution.runtime)
            if source.fingerprint() != fingerprint:
                raise InputError(
                    "The interrupted run's examples are gone, or its data settings have changed. "
                    "Run without --resume."
                )
        manifest = _ingest(source, execution)
        examples = execution.outputs["examples"]
        splits = [split for split in SPLITS if manifest.shards(split)]
        describe_examples(examples, splits)
        examples.set_string_custom_property("fingerprint", fingerprint)
        examples.set_int_custom_property("provisional", int(manifest.has_cause(TRANSIENT)))
        examples.set_int_custom_property("bit_depth", manifest.overview.bit_depth or 0)
        examples.set_int_custom_property(SPLIT_VERSION, source.data.split_version)
        examples.set_string_custom_property("digest", manifest.digest)
        sizes = manifest.shard_sizes
        by_split = {split: sum(sizes[name] for name in manifest.shards(split)) for split in splits}
        examples.set_string_custom_property("sizes", metadata_json.dumps(by_split))
