"""Says what became of each file of a data folder."""

from collections import Counter
from collections.abc import Iterable

from components.core.errors import InputError
from components.core.storage import files
from components.example_gen.folder.tree import Tree
from components.example_gen.ingestion import ImageSource
from components.example_gen.listing import Listing
from components.example_gen.source import Source

FATES = ("used", "labels", "left_out", "quarantined", "ignored")


def count_files(source: Source) -> dict[str, int]:
    """Returns how many of the folder's files had each fate, once the source has been ingested."""
    if isinstance(source, ImageSource):
        paths, fates = _all_files(source.listing.folder), _of_images(source.listing)
    else:
        paths, parts = _all_files(source.listing.root), {p.path for p in source.listing.parts}
        fates = {path: "used" for path in paths if not parts.isdisjoint(_with_folders(path))}
    sizes = Counter(fates.get(path, "ignored") for path in paths)
    return {fate: sizes[fate] for fate in FATES}


def _all_files(folder: str) -> list[str]:
    """Lists the hidden files too, which no layout is shown."""
    try:
        return list(files.walk(folder))
    except (InputError, OSError):  # Such as lost+found, which only its owner may list.
        return list(Tree(folder).listed)


def _with_folders(path: str) -> Iterable[str]:
    parts = path.split("/")
    return ("/".join(parts[:end]) for end in range(len(parts) + 1))


def _of_images(listing: Listing) -> dict[str, str]:
    """Returns the fate of each file that has one. Of two, the later stands."""
    fates = dict.fromkeys(listing.unused_files, "left_out")
    annotations = (item.annotation for item in listing.items if item.annotation)
    read = *listing.label_files, *listing.split_files, *listing.other_files, *annotations
    fates |= dict.fromkeys(read, "labels")
    for status in ("left_out", "quarantined", "used"):
        for item in (item for item in listing.items if item.status == status):
            # An image in a Parquet or TFRecord file is named FILE#NUMBER.
            fates[item.path.rpartition("#")[0] if item.record else item.path] = status
    return fates
