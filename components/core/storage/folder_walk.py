"""Lists the files below a folder on a disk. Links are followed, unless they form a loop."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from components.core import limits
from components.core.errors import InputError
from components.core.storage.store import MISSING, FileInfo, Skip, check_depth, check_file_count

Info = Callable[[str], FileInfo | None]


class _Folder(NamedTuple):
    """A folder on the disk, however many paths lead to it."""

    found_in: tuple[str, str]  # The real path of the folder before it, and its name there.
    files: dict[str, FileInfo]
    folders: dict[str, str]  # The real path of each folder in it, or link to one, by name.


def walk(root: str, skip: Skip, fence: str, info: Info) -> Iterator[tuple[str, FileInfo]]:
    """Yields each file by every path to it, as two splits may link to one folder of images."""
    folders = _read_each_once(root, skip, fence, info)
    loop_of, times_listed = _loops(folders), Counter[str]()
    pending = [("", next(iter(folders)))]
    while pending:
        prefix, real = pending.pop()
        check_depth(root, prefix)
        times_listed[real] += 1
        if times_listed[real] > limits.PATHS_TO_A_FOLDER:
            raise InputError(
                f"Links in {root} lead to {real} by more than {limits.PATHS_TO_A_FOLDER} paths, "
                f"such as {prefix}. Remove those that aren't needed."
            )
        yield from ((prefix + name, own) for name, own in folders[real].files.items())
        for name, inner in folders[real].folders.items():
            if folders[inner].found_in == (real, name) or loop_of[inner] != loop_of[real]:
                pending.append((f"{prefix}{name}/", inner))


def _read_each_once(root: str, skip: Skip, fence: str, info: Info) -> dict[str, _Folder]:
    """Returns the folders by their real paths, the root first."""
    folders: dict[str, _Folder] = {}
    files = 0
    # The last part of each entry holds the folders in which a link was followed on the way.
    pending = deque([(os.path.realpath(root), "", ("", ""), tuple[str, ...]())])
    while pending:
        real, prefix, found_in, passed = pending.popleft()
        if real in folders:
            continue
        check_depth(root, prefix)
        folder = folders[real] = _Folder(found_in, {}, {})
        with os.scandir(real) as scan:
            entries = sorted((own for own in scan if not skip(own.name)), key=lambda own: own.name)
        if prefix and any(entry.name == fence for entry in entries):
            continue
        for entry in entries:
            place = f"{prefix}{entry.name}/", (real, entry.name)
            if own := info(entry.path):
                # So that mending its permissions counts as a change.
                is_readable = os.access(entry.path, os.R_OK)
                folder.files[entry.name] = own if is_readable else FileInfo(own.size, 0)
            elif not os.path.isdir(entry.path):
                folder.files[entry.name] = MISSING
            elif not entry.is_symlink():
                folder.folders[entry.name] = entry.path
                pending.appendleft((entry.path, *place, passed))
            elif not _leads_up(target := os.path.realpath(entry.path), (*passed, real)):
                # Links wait, so that a folder is first found under its own name.
                folder.folders[entry.name] = target
                pending.append((target, *place, (*passed, real)))
        check_file_count(root, files := files + len(folder.files))
    return folders


def _leads_up(target: str, passed: tuple[str, ...]) -> bool:
    """Says whether a link's target is a folder that we came through, or one above it."""
    return any(f"{folder}/".startswith(os.path.join(target, "")) for folder in passed)


def _loops(folders: dict[str, _Folder]) -> dict[str, int]:
    """Numbers the folders. Those that lead to each other through links get the same number."""
    numbers = {real: number for number, real in enumerate(folders)}
    steps = [(numbers[a], numbers[b]) for a, own in folders.items() for b in own.folders.values()]
    if len(steps) < len(folders):  # A plain tree, for which SciPy's import isn't worth its time.
        return numbers
    from scipy.sparse import coo_array, csgraph

    starts, ends = zip(*steps, strict=True)
    graph = coo_array(([1] * len(steps), (starts, ends)), shape=(len(folders), len(folders)))
    _, loops = csgraph.connected_components(graph, connection="strong")
    return dict(zip(folders, loops.tolist(), strict=True))
