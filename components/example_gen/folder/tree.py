"""The files of a data folder, listed once for all the layouts that look at it.

Hidden files, `__MACOSX/`, recycle bins and workspaces are ignored. Links are followed. A change is
noticed by a file's name, size and time, so an edit that keeps all three is noticed only when a run
has to read that file again.
"""

import posixpath
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from components.core.artifacts.manifest import UNLABELLED
from components.core.errors import InputError, UnusableFileError
from components.core.images.picture import SUFFIXES, has_signature
from components.core.recipe.data import Data, Limits
from components.core.storage import files, text
from components.core.storage.store import MISSING
from components.example_gen.folder import flatness, globs, illustrations, masks
from components.example_gen.folder.illustrations import Illustrations
from components.example_gen.folder.split_names import split_in
from components.example_gen.item import Item

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A folder that holds this file is a workspace, and never data.
WORKSPACE_MARK = "cropline-workspace.json"

_LITTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "@recycle",
    "@recently-snapshot",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "dicomdir",
    "lost+found",
    "system volume information",
}
_SIDECARS = (".txt", ".xml", ".json")
_DOCUMENTS = (*_SIDECARS, ".csv", ".tsv", ".lst", ".jsonl", ".ndjson", ".xlsx", ".parquet")
# These name images too, and say nothing of their labels.
_PROSE = re.compile(
    r"licen[sc]e|readme|credits|recipe|attribution|checksum|md5|sha\d+|submission|^requirements$"
)
_ABOUT_ALL_IMAGES = re.compile(r"_?(labels?|classes|annotations?|metadata)")
# A download may have no suffix, or one such as .jpg_large. A scan may be named 1.2.840.7.
_ODD_IMAGE_NAME = re.compile(r"[^.]+|.*\.\d+|.*\.(jpe?g|png|webp)[_?:&@! ][^.]*", re.IGNORECASE)
_MOST_SNIFFED_IN_VAIN = 20
_MOST_PAGES = 10  # Of READMEs, which may show pictures.


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in SUFFIXES


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(stem_of(path).lower()))


def key(path: str) -> str:
    """Returns a path without suffix and letter case, which pairs an image with its annotation."""
    path = path[:-4] if path.lower().endswith(".xml") else path
    path = path[: path.rfind(".")] if is_image(path) else path
    return text.name(path).casefold()


def leaves_root(path: str) -> bool:
    return bool(re.match(r"/|\.\./|\w+://", path))


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


class VanishedError(UnusableFileError):
    """A file that was listed is gone."""


def read_file(path: str, size: int, limits: Limits, limit: str) -> bytes:
    """Reads a file of this listed size. `limit` is its key in `data.limits`."""
    most = getattr(limits, limit)
    if size < 0:
        raise UnusableFileError("is a broken link, or not a regular file")
    if size > most:
        raise UnusableFileError(f"has {size:,} bytes, past data.limits.{limit} ({most:,})")
    try:
        return files.read(path)
    except FileNotFoundError as error:
        raise VanishedError("vanished during the run") from error
    except (PermissionError, IsADirectoryError) as error:
        raise UnusableFileError(f"can't be read: {error.strerror}") from error


class Tree:
    """A folder's files, by their relative paths. `listed` stands in for a walk of the folder."""

    def __init__(
        self,
        root: str,
        limits: Limits | None = None,
        listed: dict[str, files.FileInfo] | None = None,
    ) -> None:
        self.root, self.limits, self._listed = root, limits or Limits(), listed
        self.remembered: dict[object, Any] = {}
        self.faults: dict[str, str] = {}  # Why a file that was looked at couldn't be read.
        self.image_tables: set[str] = set()  # The tables that were seen to name images.
        self.ignored: list[str] = []  # The files that `data.ignore` has taken out of `listed`.
        self.kept: set[str] = set()  # The images that match `data.keep`.
        self.classes: set[str] = set()  # The folder names that `data.rename` shows to be classes.
        self._looks: dict[str, flatness.Look] = {}

    def full(self, path: str) -> str:
        return files.join(self.root, path) if path else self.root

    def below(self, folder: str) -> "Tree":
        prefix = f"{folder}/"
        listed = {p[len(prefix) :]: i for p, i in self.listed.items() if p.startswith(prefix)}
        inner = Tree(self.full(folder), self.limits, listed)
        inner.photos = [path[len(prefix) :] for path in self.photos if path.startswith(prefix)]
        inner.classes = self.classes
        return inner

    def afresh(self, listed: dict[str, files.FileInfo] | None = None) -> "Tree":
        """Returns the folder, or some of its files, with nothing remembered but their looks."""
        fresh = Tree(self.root, self.limits, self.listed if listed is None else listed)
        fresh._looks = self._looks
        return fresh

    def without(self, ignore: Collection[str]) -> "Tree":
        """Returns the folder without the files that these globs match."""
        if not ignore:
            return self
        is_ignored = globs.matcher(ignore, self.wrappers)
        listed = {path: info for path, info in self.listed.items() if not is_ignored(path)}
        rest = self.afresh(listed)
        rest.ignored = [path for path in self.listed if path not in listed]
        return rest

    def as_chosen(self, data: Data, also_ignored: Collection[str]) -> "Tree":
        """Returns the folder without what the recipe ignores, and knowing what it keeps."""
        tree = self.without([*data.ignore, *also_ignored])
        if data.keep or data.rename:
            tree = self.afresh() if tree is self else tree
            tree.classes = {old.rpartition("/")[2] for old, new in data.rename.items() if new}
        if data.keep:
            tree.kept = set(filter(globs.matcher(data.keep, self.wrappers), tree.images))
        return tree

    @cached_property
    def listed(self) -> dict[str, files.FileInfo]:
        if self._listed is not None:
            return self._listed
        return files.walk(self.root, _is_litter, WORKSPACE_MARK)

    @cached_property
    def images(self) -> list[str]:
        images, in_vain = [], 0
        for path in self.listed:
            if is_image(path):
                images.append(path)
            elif in_vain < _MOST_SNIFFED_IN_VAIN and self._has_odd_name(path):
                is_one = has_signature(self.head(path, 132))
                images += [path] * is_one
                in_vain += not is_one
        return images

    @cached_property
    def others(self) -> list[str]:
        """The files that are no images."""
        images = set(self.images)
        return [path for path in self.listed if path not in images]

    @cached_property
    def wrappers(self) -> list[str]:
        """The folders that hold nearly all the images, the outermost first."""
        wrappers, prefix, images = [], "", self.images
        while images:
            tops = Counter(path[: path.find("/", len(prefix)) + 1] for path in images)
            [(prefix, size)] = tops.most_common(1)
            if not prefix or 10 * size < 9 * len(images):
                break
            wrappers.append(prefix[:-1])
            images = [path for path in images if path.startswith(prefix)]
        return wrappers

    def _has_odd_name(self, path: str) -> bool:
        return bool(_ODD_IMAGE_NAME.fullmatch(path.rpartition("/")[2]))

    @cached_property
    def masks(self) -> masks.Masks:
        found = masks.find({path: self.listed[path].size for path in self.images}, self._look)
        return masks.Masks(*map(self._less_meant, found))

    def _less_meant(self, paths: set[str]) -> set[str]:
        """Takes away the images that the recipe keeps, or whose own folder it names as a class."""
        if paths and self.classes:
            others = (path for path in self.images if path not in paths)
            shared = {folder for path in others for folder in globs.folders_above(path)}

            def own_folder(path: str) -> str:
                # The outermost, since ground_truth/crack/ is named as a class too.
                folders = (f for f in globs.folders_above(path) if f not in shared)
                return posixpath.basename(next(folders, ""))

            paths = {path for path in paths if own_folder(path) not in self.classes}
        return paths - self.kept

    def _look(self, path: str) -> flatness.Look:
        if path not in self._looks:
            try:
                data = self.read(path, "image_bytes")
            except (InputError, OSError):
                data = b""
            self._looks[path] = flatness.look_at(data, self.limits.pixels)
        return self._looks[path]

    @cached_property
    def illustrations(self) -> Illustrations:
        pages = [path for path in self.others if path.lower().endswith((".md", ".rst"))]
        prose = " ".join(self.head(path).decode(errors="replace") for path in pages[:_MOST_PAGES])
        found = illustrations.find(self.images, self._other_files, self.wrappers, prose)
        return Illustrations(*map(self._less_meant, found))

    @cached_property
    def photos(self) -> list[str]:
        """The images that are neither masks nor illustrations."""
        others = self.masks.sure | self.illustrations.sure
        return [path for path in self.images if path not in others]

    @cached_property
    def stems(self) -> set[str]:
        return {key(path.rpartition("/")[2]) for path in self.images}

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

    @cached_property
    def _other_files(self) -> list[str]:
        paths = (path for path in self.listed if path.lower().endswith(_DOCUMENTS))
        return [path for path in paths if self.listed[path].size >= 0]

    @cached_property
    def sidecars(self) -> list[str]:
        """The text, XML and JSON files that are named for one image each."""
        by_kind = defaultdict(list)
        for path in self._other_files:
            if path.lower().endswith(_SIDECARS):
                by_kind[posixpath.dirname(path), suffix_of(path)].append(path)
        sidecars = []
        for paths in by_kind.values():
            is_paired = {path: key(stem_of(path)) in self.stems for path in paths}
            # Among many that have an image, one that hasn't is the remains of a deleted image.
            is_usual = Counter(is_paired.values())[True] > max(len(paths) / 2, 100)
            sidecars += [p for p in paths if (is_paired[p] or is_usual) and not _is_about_all(p)]
        return sidecars

    @cached_property
    def documents(self) -> list[str]:
        """The tables, lists, JSON and XML files that may describe many images."""
        sidecars = set(self.sidecars)
        others = (path for path in self._other_files if path not in sidecars)
        return [path for path in others if not is_prose(path)]

    def head(self, path: str, size: int = 1 << 16) -> bytes:
        try:
            if self.info(path).size <= 0:
                return b""
            with files.reading(self.full(path)) as file:
                return file.read(size)
        except OSError:
            return b""

    def read(self, path: str, limit: str = "table_bytes") -> bytes:
        if (size := self.info(path).size) < 0:
            raise InputError(f"{self.full(path)} doesn't exist.")
        try:
            return read_file(self.full(path), size, self.limits, limit)
        except UnusableFileError as error:
            raise InputError(f"{self.full(path)} {error}.") from error

    def read_text(self, path: str, limit: str = "table_bytes") -> str:
        return text.decode(self.read(path, limit))

    def item(
        self, path: str, label: str | None, split: str | None = None, xml: str | None = None
    ) -> Item:
        """Makes an image's item. `xml` is the path of its annotation, with any suffix."""
        info = self.info(path)
        item = Item(
            path, info.size, info.modified_ns, label and sys.intern(text.name(label)), split
        )
        if xml is not None:
            outside = f"{posixpath.splitext(xml)[0]}.xml"
            is_outside = leaves_root(xml) and self.info(outside) != MISSING
            self.annotate(item, outside if is_outside else self.xml.get(key(xml)))
        return item

    def annotate(self, item: Item, annotation: str | None) -> Item:
        if annotation:
            item.annotation = annotation
            item.annotation_size, item.annotation_modified_ns = self.info(annotation)
        return item

    def left_out(self, items: list[Item], reason: str) -> list[Item]:
        """Returns an item for each photo that isn't among these."""
        taken = {item.path for item in items}
        rest = (self.item(path, None) for path in self.photos if path not in taken)
        return [item.set_aside("left_out", reason, UNLABELLED) for item in rest]

    def info(self, path: str) -> files.FileInfo:
        return self.listed.get(path) or files.info(self.full(path)) or MISSING

    def has_stem(self, written: str) -> bool:
        return key(written.replace("\\", "/").rpartition("/")[2]) in self.stems


def _is_about_all(path: str) -> bool:
    stem = stem_of(path).lower()
    is_split = stem.isalpha() and split_in(stem)
    return bool(is_split or _ABOUT_ALL_IMAGES.fullmatch(stem))


def once_per_tree(
    function: Callable[Concatenate[Tree, Arguments], Result],
) -> Callable[Concatenate[Tree, Arguments], Result]:
    """Remembers a function's result, since detection and reading look at the same files."""

    @wraps(function)
    def remembering(tree: Tree, /, *values: Arguments.args, **named: Arguments.kwargs) -> Result:
        call = function, repr((values, named))
        if call not in tree.remembered:
            tree.remembered[call] = function(tree, *values, **named)
        result: Result = tree.remembered[call]
        return result

    return remembering
