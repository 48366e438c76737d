"""Finds a source's record files, and the split that each is in.

Files and folders named for a split, as `training/` is, are that split.

To add a format, write a module here with `parts` and `read`. Name it in `FORMATS`, here and in
components/core/recipe/data.py.
"""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import files
from components.example_gen.feature_records import table, tf_dataset, tfrecord
from components.example_gen.feature_records.part import Columns, Part, RawRecord
from components.example_gen.folder.split_names import split_in, split_named, split_of
from components.example_gen.folder.tree import Tree, stem_of


class Format(Protocol):
    def parts(self, tree: Tree, any_name: bool) -> list[Part]:
        """Returns the files or folders in this format. With `any_name`, whatever their suffix."""

    def read(self, path: str, columns: Columns) -> Iterator[RawRecord]:
        """Yields the records of one part."""


FORMATS: dict[str, Format] = {"tf_dataset": tf_dataset, "tfrecord": tfrecord, "table": table}


class RecordListing(NamedTuple):
    format: str
    root: str
    parts: list[Part]


def root_and_pattern(path: str) -> tuple[str, str]:
    """Splits a glob or a record file's path into its folder and the rest."""
    if files.is_folder(path):
        return path, ""
    if files.info(path):
        return posixpath.split(path)
    for magic in re.finditer(r"[*?[]", path):
        # A folder that exists under this very name, such as `Sales [2024]`, is no pattern.
        end = path.find("/", magic.start())
        if end < 0 or not files.is_folder(path[:end]):
            cut = path.rfind("/", 0, magic.start())
            return (path[:cut], path[cut + 1 :]) if cut > 0 else (path, "")
    return path, ""


def list_records(tree: Tree, pattern: str, data: Data) -> RecordListing | None:
    """Lists the record files. Returns None if there are none and `data.format` is auto."""
    is_given = data.format in FORMATS
    for name in [data.format] if is_given else FORMATS:
        chosen = bool(pattern or data.source_splits)
        parts = FORMATS[name].parts(tree, is_given and chosen)
        parts = _matching(parts, pattern) if pattern else parts
        if name == "table" and not chosen:
            parts = table.of_one_data_set(tree, parts, data)
        if parts:
            return RecordListing(name, tree.root, _with_splits(parts, tree, data))
    if is_given or pattern:
        raise InputError(
            f"{data.path} has no {data.format if is_given else 'record'} files. For TFRecords with "
            "unusual names, set data.format to tfrecord and give a glob, as in 'records/part-*'."
        )
    return None


def _matching(parts: list[Part], pattern: str) -> list[Part]:
    """Returns the file or folder of this very name or, where there is none, the glob's matches."""
    glob = posixpath.normpath(pattern.replace("\\", "/"))
    named = [part for part in parts if f"{part.path}/".startswith((f"{pattern}/", f"{glob}/"))]
    return named or [
        part
        for part in parts
        if fnmatchcase(part.path, glob) or fnmatchcase(part.path, f"{glob}/*")
    ]


def _with_splits(parts: list[Part], tree: Tree, data: Data) -> list[Part]:
    if not data.source_splits:
        named = [split_of(p.path) or split_in(posixpath.basename(p.path)) for p in parts]
        if "train" not in named:
            # Beside a file that is called just val or test, the others are train.
            is_held_out = any(split_named(stem_of(part.path)) for part in parts)
            if not is_held_out or None not in named:
                return parts
            named = [split or "train" for split in named]
        if None in named:
            raise InputError(
                f"Other files of {tree.root} name their split, and {parts[named.index(None)].path} "
                "doesn't. List each split's files under data.source_splits."
            )
        return [part._replace(split=split) for part, split in zip(parts, named, strict=True)]
    by_path: dict[str, Part] = {}
    for split, patterns in data.source_splits.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            matching = _matching(parts, pattern)
            if not matching:
                raise InputError(
                    f"data.source_splits.{split}: nothing in {tree.root} matches {pattern}. It has "
                    f"{some((part.path for part in parts), 6)}."
                )
            for part in matching:
                if by_path.setdefault(part.path, part._replace(split=split)).split != split:
                    raise InputError(f"data.source_splits puts {part.path} into two splits.")
    return [by_path[path] for path in sorted(by_path)]
