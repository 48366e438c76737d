"""The globs of `data.ignore`: which files they match, and a few that match given files."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from components.core.storage import text

_FEW = 3  # So many files, or their folders, are each named by themselves.


def matcher(globs: Iterable[str], wrappers: Collection[str] = ()) -> Callable[[str], bool]:
    """Returns a test of whether a path, or a folder above it, matches one of the globs.

    A glob with no slash matches at any depth, as in .gitignore. Another starts at the top or,
    unless it begins with a slash, at one of the `wrappers`.
    """
    from fsspec.utils import glob_translate  # Only here, as most recipes have no globs.

    patterns = []
    for written in map(text.name, globs):
        own = written.removeprefix("./").rstrip("/")
        starts = ["**/"] if "/" not in own else ["", *(f"{glob.escape(w)}/" for w in wrappers)]
        for start in [""] if own.startswith("/") else starts:
            # A folder may really be called `scans [old]`.
            for form in {own.lstrip("/"), own.lstrip("/").replace("[", "[[]")}:
                whole = text.name(start) + form
                patterns += [glob_translate(whole), glob_translate(f"{whole}/**")]
    pattern = re.compile("|".join(patterns) or "(?!)")
    return lambda path: bool(pattern.match(path if path.isascii() else text.name(path)))


def covering(paths: Collection[str], kept: Collection[str], wrappers: Collection[str]) -> list[str]:
    """Returns a few globs that match all of `paths` and none of `kept`."""
    occupied = {folder for path in kept for folder in folders_above(path)}
    free = {path: next((f for f in folders_above(path) if f not in occupied), "") for path in paths}
    folders, loose = sorted(set(free.values()) - {""}), sorted(p for p in paths if not free[p])
    tests: dict[str, Callable[[str], bool] | None] = {}

    def first_safe(candidates: Iterable[str], exact: str) -> str:
        for candidate in candidates:
            if candidate not in tests:
                test = matcher([candidate], wrappers)
                tests[candidate] = None if any(map(test, kept)) else test
            if tests[candidate]:
                return candidate
        return exact

    chosen = []
    names = Counter(posixpath.basename(_escaped(folder)) for folder in folders)
    for folder in map(_escaped, folders):
        name = posixpath.basename(folder)
        anywhere = [f"**/{name}/**"] * (names[name] > 1)
        chosen.append(first_safe([*anywhere, f"{folder}/**"], f"/{folder}/**"))
    # A glob for all folders would also hide what is added later to the others.
    is_widespread = len(set(map(posixpath.dirname, loose))) > _FEW
    for path in map(_escaped, loose):
        candidates = [path] if len(loose) <= _FEW else _like(path, is_widespread)
        chosen.append(first_safe(candidates, f"/{path}"))
    return list(dict.fromkeys(chosen))


def _escaped(path: str) -> str:
    return glob.escape(text.name(path))


def folders_above(path: str) -> Iterator[str]:
    """Yields the outermost first."""
    return (path[: slash.start()] for slash in re.finditer("/", path))


def _like(path: str, in_any_folder: bool) -> list[str]:
    """Returns globs for a file and others of its kind, the widest first."""
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name)
    names = [
        f"*{suffix}",
        *(f"*{word}*{suffix}" for word in re.findall(r"[_-]?[a-zA-Z]{2,}", stem)),
    ]
    wide = ["**", *(f"{above}/**" for above in folders_above(folder))]
    starts = wide * in_any_folder + [folder]
    return [f"{start}/{own}" for own in names[:4] for start in starts]
