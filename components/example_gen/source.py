"""Finds what `data.path` points at, and opens it as images or as feature records."""

import posixpath
from contextvars import ContextVar

from components.core import user_code
from components.core.artifacts.findings import layout_findings
from components.core.errors import InputError
from components.core.recipe.data import Data, Reading
from components.core.storage import files
from components.example_gen.feature_records import listing as record_listing
from components.example_gen.feature_records import table, tfrecord
from components.example_gen.feature_records.ingestion import RecordSource
from components.example_gen.folder import archives, wandb_artifact
from components.example_gen.folder.tree import Tree, is_image, suffix_of
from components.example_gen.image_listing import list_images, list_reviewed_images
from components.example_gen.ingestion import ImageSource
from components.example_gen.layouts import parquet_images, tfds, wrappers
from components.example_gen.tables import image_tables, table_files

# Both have `fingerprint`, `doubts` and `ingest`.
Source = ImageSource | RecordSource

# A run that has listed its source, to see whether it has changed, leaves it here for ExampleGen.
listed_already: ContextVar[Source | None] = ContextVar("listed_already", default=None)

_ADDRESSES = {"tfds": tfds.folder_of, "wandb": wandb_artifact.folder_of}


def open_source(data: Data, code_folder: str = ".", workspace: str | None = None) -> Source:
    """Lists the source, and refuses it where the reading is in doubt."""
    source = list_source(data, code_folder, workspace)
    findings = [finding for finding in layout_findings(source.doubts) if finding.stops]
    if findings:
        raise InputError(*(line for finding in findings for line in finding.lines()))
    return source


def list_source(data: Data, code_folder: str = ".", workspace: str | None = None) -> Source:
    """Lists the source. With a `workspace`, its corrections and added photos count too."""
    root, pattern = _record_pattern(data)
    tree, data = (Tree(root, data.limits), data) if pattern else locate(data)
    rest = tree.without(data.ignore)
    is_records = bool(pattern) or data.format in record_listing.FORMATS
    if not is_records and data.format in ("auto", "csv", "parquet") and _has_no_images(rest, data):
        is_records, pattern = True, data.labels or ""
        is_table = data.format != "auto" or pattern
        data = data.model_copy(update={"format": "table" if is_table else "auto"})
    if is_records and (listing := record_listing.list_records(rest, pattern, data)):
        if data.corrections:
            raise InputError(f"data.corrections is for images, and {data.path} holds records.")
        if data.rename:
            raise InputError(
                f"data.rename is for images. For the records of {data.path}, use data.map."
            )
        code = user_code.digest(data.reading.hooks, code_folder)
        return RecordSource(listing, data, code, code_folder)
    if data.reading != Reading():
        raise InputError(
            f"data.features, exclude, filter and map are for feature records, and {data.path} "
            "holds images."
        )
    if workspace is None:
        return ImageSource(list_images(tree, data), data)
    return ImageSource(list_reviewed_images(tree, data, files.absolute(workspace)), data)


def locate(data: Data) -> tuple[Tree, Data]:
    """Returns the source's folder, and the settings as they apply to it."""
    check_exists(data)
    scheme, _, name = data.path.partition("://")
    root = files.absolute(_ADDRESSES[scheme](name) if name and scheme in _ADDRESSES else data.path)
    if archives.is_archive(root):
        root = archives.folder_of(root, data.limits)
    elif _is_label_file(root):
        root, labels = posixpath.split(root)
        is_table = suffix_of(labels) in (".csv", ".tsv", ".xlsx") and data.format != "table"
        layout = "csv" if is_table else data.format
        data = data.model_copy(update={"labels": labels, "format": layout})
        if suffix_of(labels) in (".json", ".xml") and not Tree(root).images:
            # COCO's annotations/ lies beside the folders of images.
            root, folder = posixpath.split(root)
            data = data.model_copy(update={"labels": f"{folder}/{labels}"})
    tree = Tree(root, data.limits)
    return tree, wrappers.with_whole_paths(tree, data)


def check_exists(data: Data) -> None:
    path = data.path
    if is_address(path) or files.is_folder(path) or _record_pattern(data)[1]:
        return
    if not files.info(path):
        raise InputError(f"The data folder {path} doesn't exist. Check the target, or data.path.")
    if not _is_label_file(path) and not archives.is_archive(path):
        raise InputError(
            f"The data folder {path} is a file, and neither a table nor a recipe, nor a zip or tar "
            "archive. Check the target, or data.path."
        )


def is_address(path: str) -> bool:
    return path.startswith(tuple(f"{scheme}://" for scheme in _ADDRESSES))


def _is_label_file(path: str) -> bool:
    return path.lower().endswith((*table_files.SUFFIXES, ".xml")) and files.info(path) is not None


def _record_pattern(data: Data) -> tuple[str, str]:
    """Returns the folder and the glob of record files. For any other source, the glob is empty."""
    if is_address(data.path) or archives.is_archive(data.path):
        return data.path, ""
    root, pattern = record_listing.root_and_pattern(data.path)
    is_records = data.format in record_listing.FORMATS or (
        data.format == "auto" and (not files.info(data.path) or tfrecord.is_named_so(pattern))
    )
    return (root, pattern) if is_records and files.is_folder(root) else (data.path, "")


def _has_no_images(tree: Tree, data: Data) -> bool:
    """Says whether a folder holds no images, or the table that was given names none."""
    if tfds.fits(tree, data) or parquet_images.fits(tree, data):
        return False
    if data.labels and not table.is_named_so(data.labels):
        return False
    if tree.images and not data.labels:
        return False
    # A table whose images are missing, or lie elsewhere, is still one of images.
    for source in image_tables.candidates(tree, data):
        names = source.table.values(source.paths)
        if any(map(is_image, names[:100])) or image_tables.names_images(tree, source):
            return False
    return True
