"""What a disk and a bucket share: what is known of a file, and the limits on a listing."""

from collections.abc import Callable
from typing import NamedTuple

from components.core import limits
from components.core.errors import InputError

Skip = Callable[[str], bool]


class FileInfo(NamedTuple):
    size: int
    modified_ns: int


# A name that leads to no file, such as a broken link. It is listed so that it can be reported.
MISSING = FileInfo(-1, 0)


def check_depth(root: str, path: str) -> None:
    """Refuses a path that lies too deep below `root`, which is a folder or an archive."""
    if path.count("/") > limits.DEPTH:
        start = "/".join(path.split("/", 3)[:3])
        raise InputError(
            f"{root} has folders nested more than {limits.DEPTH} levels deep, in {start}."
        )


def check_file_count(root: str, files: int) -> None:
    if files > limits.FOLDER_FILES:
        raise InputError(
            f"{root} holds more than {limits.FOLDER_FILES:,} files. Give a folder inside it."
        )
