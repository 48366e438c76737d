"""The two kinds of source, images and feature records, behind one interface."""

from typing import Protocol

from components.core import user_code
from components.core.artifacts.manifest import Doubt, Manifest
from components.core.errors import InputError, TooFewLabelsError
from components.core.recipe.data import Data, Reading
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers
from components.core.storage import files
from components.example_gen import correcting, corrections, sources
from components.example_gen.feature_records import listing as record_listing
from components.example_gen.feature_records import table, tfrecord
from components.example_gen.feature_records.ingestion import RecordSource
from components.example_gen.ingestion import ImageSource
from components.example_gen.sources import image_tables, layouts
from components.example_gen.sources.listing import Listing
from components.example_gen.sources.tree import Tree, is_image


class Source(Protocol):
    @property
    def data(self) -> Data: ...

    @property
    def doubts(self) -> list[Doubt]:
        """The ways in which the listing may be wrong."""
        ...

    def fingerprint(self) -> str:
        """Returns a digest of the listing, without reading any file."""
        ...

    def ingest(
        self, folder: str | None, workspace: str, workers: Workers, previous: Previous | None = None
    ) -> Manifest:
        """Stores the examples in `folder`. With None, it only computes the manifest."""
        ...


def _record_pattern(data: Data) -> tuple[str, str]:
    if sources.is_address(data.path) or sources.archives.is_archive(data.path):
        return data.path, ""
    root, pattern = record_listing.root_and_pattern(data.path)
    is_records = data.format in record_listing.FORMATS or (
        data.format == "auto" and (not files.info(data.path) or tfrecord.is_named_so(pattern))
    )
    return (root, pattern) if is_records and files.is_folder(root) else (data.path, "")


def check_exists(data: Data) -> None:
    if not _record_pattern(data)[1]:
        sources.check_exists(data)


def _has_no_images(tree: Tree, data: Data) -> bool:
    """Says whether a folder holds no images, or the table that was given names none."""
    if layouts.LAYOUTS["tfds"].fits(tree, data) or layouts.LAYOUTS["parquet"].fits(tree, data):
        return False
    if data.labels and not table.is_named_so(data.labels):
        return False
    if tree.images and not data.labels:
        return False
    # A table whose images are missing, or lie elsewhere, is still one of images.
    for source in image_tables.opened(tree, data):
        names = source.table.values(source.paths)
        if any(map(is_image, names[:100])) or image_tables.names_images(tree, source):
            return False
    return True


def open_source(data: Data, code_folder: str = ".", workspace: str | None = None) -> Source:
    """Lists the source. With a `workspace`, its corrections and added photos count too."""
    root, pattern = _record_pattern(data)
    tree, data = (Tree(root, data.limits), data) if pattern else sources.locate(data)
    is_records = bool(pattern) or data.format in record_listing.FORMATS
    if not is_records and data.format in ("auto", "csv", "parquet") and _has_no_images(tree, data):
        is_records, pattern = True, data.labels or ""
        is_table = data.format != "auto" or pattern
        data = data.model_copy(update={"format": "table" if is_table else "auto"})
    if is_records and (listing := record_listing.list_records(tree, pattern, data)):
        if data.corrections:
            raise InputError(f"data.corrections is for images, and {data.path} holds records.")
        code = user_code.digest(data.reading.hooks, code_folder)
        return RecordSource(listing, data, code, code_folder)
    if data.reading != Reading():
        raise InputError(
            f"data.features, exclude, filter and map are for feature records, and {data.path} "
            "holds images."
        )
    if workspace is None:
        return ImageSource(sources.read_tree(tree, data), data)
    return ImageSource(_reviewed(tree, data, files.absolute(workspace)), data)


def _reviewed(tree: Tree, data: Data, workspace: str) -> Listing:
    """Lists the source's images, the corrections, and the photos that were added in `review`."""
    rows = corrections.load(corrections.location(data, workspace), bool(data.corrections))
    added = list(correcting.added_items(rows, workspace, data))
    try:
        listing = sources.read_tree(tree, data)
    except TooFewLabelsError:
        if not added:
            raise
        listing = Listing([], format="folders", root=tree.root, labelled_by="`cropline review`")
        if len(tree.images) > len(added):
            message = "The data folder gives no labels, so only the reviewed photos are used."
            listing.doubt(message, [tree.root])
    if any(item.source_split == "train" for item in listing.items):
        # The source's own val and test stay as they are, so that its figures compare with others'.
        for item in added:
            item.source_split = "train"
    listing.items += sorted({item.path: item for item in added}.values(), key=lambda i: i.path)
    listing.corrections, listing.workspace = rows, workspace
    return listing
