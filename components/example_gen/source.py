"""The two kinds of source, images and feature records, behind one interface."""

from typing import Protocol

from components.core import user_code
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.recipe.data import Data, Reading
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers
from components.core.storage import files
from components.example_gen import sources
from components.example_gen.feature_records import listing as record_listing
from components.example_gen.feature_records import tfrecord
from components.example_gen.feature_records.ingestion import RecordSource
from components.example_gen.ingestion import ImageSource
from components.example_gen.sources.tree import Tree


class Source(Protocol):
    def fingerprint(self) -> str:
        """Returns a digest of the listing, without reading any file."""
        ...

    def ingest(
        self, folder: str | None, workspace: str, workers: Workers, previous: Previous | None = None
    ) -> Manifest:
        """Stores the examples in `folder`. With None, it only computes the manifest."""
        ...


def _record_pattern(data: Data) -> tuple[str, str]:
    if sources.is_address(data.path):
        return data.path, ""
    root, pattern = record_listing.root_and_pattern(data.path)
    is_records = data.format in record_listing.FORMATS or (
        data.format == "auto" and (not files.info(data.path) or tfrecord.is_named_so(pattern))
    )
    return (root, pattern) if is_records and files.is_folder(root) else (data.path, "")


def check_exists(data: Data) -> None:
    if not _record_pattern(data)[1]:
        sources.check_exists(data)


def open_source(data: Data, code_folder: str = ".") -> Source:
    root, pattern = _record_pattern(data)
    tree, data = (Tree(root), data) if pattern else sources.locate(data)
    is_records = bool(pattern) or data.format in record_listing.FORMATS
    if data.format == "auto" and not is_records:
        is_records = not tree.images and not sources.tfds.fits(tree, data)
    if is_records and (listing := record_listing.list_records(tree, pattern, data)):
        code = user_code.digest(data.reading.hooks, code_folder)
        return RecordSource(listing, data, code, code_folder)
    if data.reading != Reading():
        raise InputError(
            f"data.features, exclude, filter and map are for feature records, and {data.path} "
            "holds images."
        )
    return ImageSource(sources.read_tree(tree, data), data)
