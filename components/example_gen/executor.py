"""ExampleGen's work: from a source to checked, split and stored examples."""

from contextvars import ContextVar

from components.core.artifacts.manifest import TRANSIENT
from components.core.errors import InputError
from components.core.progress import log
from components.core.recipe.data import Data
from components.core.stage.metadata import Properties, to_json
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.core.storage import files
from components.example_gen.ingestion import ChangedFileError
from components.example_gen.source import Source, open_source

SPLIT_VERSION = "split_version"  # An artifact's property: under which its splits were stored.
# Where the driver leaves its listing. A second one could differ from that in the cache key.
from_driver: ContextVar[Source | None] = ContextVar("from_driver", default=None)


def ingest(
    data: Data,
    examples: str,
    workspace: str,
    workers: Workers,
    code_folder: str = ".",
    previous: SealedArtifact | None = None,
    state: str = "",
) -> Properties:
    """Stores the source's examples. `state` is the fingerprint that the source must have."""
    source = from_driver.get() if state else None
    from_driver.set(None)
    if source is None:
        source = open_source(data, code_folder, workspace)
        if state and source.fingerprint() != state:
            raise InputError(
                "The interrupted run's examples are gone, or its data settings have changed. "
                "Run without --resume."
            )
    fingerprint = state or source.fingerprint()
    try:
        manifest = source.ingest(examples, workspace, workers, previous)
    except ChangedFileError:
        source = open_source(data, code_folder, workspace)
        # A change that shows in the listing happened during this run, and the next one takes it.
        if previous is None or source.fingerprint() != fingerprint:
            raise
        log.warning(
            "A file has changed and kept its size and time, so all the files are read again."
        )
        for name in files.names(examples):
            files.remove(files.join(examples, name))
        manifest = source.ingest(examples, workspace, workers)

    properties = {
        "fingerprint": fingerprint,
        "provisional": manifest.has_cause(TRANSIENT),
        SPLIT_VERSION: data.split_version,
        "digest": manifest.digest,
        "sizes": to_json(manifest.split_sizes),
    }
    return {"examples": properties}
