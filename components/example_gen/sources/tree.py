"""The files of a data folder, listed once for all the layouts that look at it."""

import posixpath
import re
import sys
from collections import defaultdict
from functools import cached_property

from components.core.errors import InputError, some
from components.core.images.picture import SUFFIXES
from components.core.storage import files, text
from components.core.storage.store import MISSING
from components.example_gen.item import Item
from components.example_gen.sources.split_names import split_of

# A folder that holds this file is a workspace, and never data.
WORKSPACE_MARK = "cropline-workspace.json"

_LITTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "lost+found",
    "system volume information",
}


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in SUFFIXES


def key(path: str) -> str:
    """Returns a path without suffix and letter case, which pairs an image with its annotation."""
    path = path[:-4] if path.lower().endswith(".xml") else path
    path = path[: path.rfind(".")] if is_image(path) else path
    return text.name(path).casefold()


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


class Tree:
    def __init__(self, root: str) -> None:
        self.root = root
        self._by_ending: dict[int, dict[str, list[str]]] = {}

    def full(self, path: str) -> str:
        return files.join(self.root, path) if path else self.root

    @cached_property
    def listed(self) -> dict[str, files.FileInfo]:
        return files.walk(self.root, _is_litter, WORKSPACE_MARK)

    @cached_property
    def images(self) -> list[str]:
        return [path for path in self.listed if is_image(path)]

    @cached_property
    def xml(self) -> dict[str, str]:
        """The XML files, by their key."""
        return {key(path): path for path in self.listed if path.lower().endswith(".xml")}

    @cached_property
    def folders(self) -> set[str]:
        """Every folder with a file somewhere below it."""
        folders: set[str] = set()
        for path in self.listed:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        return folders

    @cached_property
    def texts(self) -> dict[str, str]:
        """The lists and tables, by their path in lower case."""
        return {p.lower(): p for p in self.listed if p.lower().endswith((".txt", ".csv", ".tsv"))}

    def read_text(self, path: str) -> str:
        if not files.info(self.full(path)):
            raise InputError(f"{self.full(path)} doesn't exist.")
        return text.decode(files.read(self.full(path)))

    def item(
        self, path: str, label: str | None, split: str | None = None, xml: str | None = None
    ) -> Item:
        """Makes an image's item. `xml` is the path of its annotation, with any suffix."""
        info = self._info(path)
        item = Item(
            path, info.size, info.modified_ns, label and sys.intern(text.name(label)), split
        )
        if xml is not None:
            outside = f"{posixpath.splitext(xml)[0]}.xml"
            is_outside = _leaves_root(xml) and self._info(outside) != MISSING
            item.annotation = outside if is_outside else self.xml.get(key(xml))
        if item.annotation:
            item.annotation_size, item.annotation_modified_ns = self._info(item.annotation)
        return item

    def _info(self, path: str) -> files.FileInfo:
        return self.listed.get(path) or files.info(self.full(path)) or MISSING

    def _ending_in(self, parts: list[str]) -> list[str]:
        """The images whose key ends in these folders and this stem."""
        if len(parts) not in self._by_ending:
            index = self._by_ending[len(parts)] = defaultdict(list)
            for path in self.images:
                index["/".join(key(path).split("/")[-len(parts) :])].append(path)
        return self._by_ending[len(parts)].get("/".join(parts), [])

    def has_stem(self, written: str) -> bool:
        return bool(self._ending_in(key(written.replace("\\", "/")).split("/")[-1:]))

    def find(self, written: str, near: str = "", split: str | None = None) -> str | None:
        """Returns the image that a path in a list or table means. `near` is the list's folder.

        It may have backslashes, another letter case, no suffix, too few leading folders, or those
        of another machine. Of several, the one in the folder of `split` is meant.
        """
        if written in self.listed and not near:
            return written
        path = written.strip().replace("\\", "/").removeprefix(self.root + "/")
        path = path if files.is_url(path) else posixpath.normpath(path)
        for exact in (posixpath.normpath(posixpath.join(near, path)), path):
            if exact in self.listed or (_leaves_root(exact) and files.info(self.full(exact))):
                return exact
        parts = key(path).split("/")
        matches = self._ending_in(parts)
        for depth in range(len(parts) - 1, 0, -1):
            # The leading folders are another machine's: what follows is a whole path of ours.
            matches = matches or [
                m for m in self._ending_in(parts[-depth:]) if m.count("/") < depth
            ]
        suffix = posixpath.splitext(path)[1].lower()
        if len(matches) > 1:
            matches = [m for m in matches if m.lower().endswith(suffix)] or matches
            matches = [m for m in matches if m.count("/") < len(parts)] or matches
            matches = [m for m in matches if split and split_of(m) == split] or matches
        if len(matches) > 1:
            raise InputError(f"{written} could be any of {some(matches)}. Give its folder too.")
        return matches[0] if matches else None


def _leaves_root(path: str) -> bool:
    return bool(re.match(r"/|\.\./|\w+://", path))
