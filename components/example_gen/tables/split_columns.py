"""The columns of a table that give each row's split: by name, or as flags such as `is_valid`."""

import re
from typing import NamedTuple

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen.folder.split_names import split_in, split_named
from components.example_gen.tables import cells
from components.example_gen.tables.table import Row, Table, plain

_NAMES = "split set subset partition".split()
_FLAG = re.compile(r"(is|in|for|use)?(?P<split>[a-z]+?)(set|split|image|img|data)?")
_NEVER_SPLITS = "label class classname category target labels".split()


class SplitColumns(NamedTuple):
    table: Table
    named: int | None  # A column whose cells name splits.
    flags: dict[int, str]  # The split of each column of flags.

    @property
    def columns(self) -> set[int]:
        return {*self.flags} if self.named is None else {self.named}

    def split_of(self, row: Row) -> str | None:
        if self.flags:
            marked = [split for c, split in self.flags.items() if cells.is_set(row.cell(c))]
            unmarked = next((s for s in ("train", "test") if s not in self.flags.values()), "val")
            return max(marked, key=["train", "val", "test"].index, default=unmarked)
        cell = row.cell(self.named)
        if cell and not split_in(cell):
            raise InputError(
                f"{self.table.place(row)}, has the split {cell!r}. Use train, val or test, or "
                "leave it empty."
            )
        return split_in(cell)


def find(table: Table, data: Data) -> SplitColumns:
    given = data.columns.split
    named = table.require(given, "data.columns.split") if given else table.column(_NAMES)
    labels = {*_NEVER_SPLITS, *(plain(t.label) for t in data.targets)}
    labels.add(plain(data.columns.label or "label"))
    free = [c for c in range(table.width) if plain(table.name(c)) not in labels]
    flags = _flags(table, free if named is None else [named])
    if named is None and not flags:
        named = next((column for column in free if _names_splits(table, column)), None)
    elif named is not None and not flags and cells.holds_flags(table, named) and given:
        raise InputError(
            f"data.columns.split: {given} in {table.path} holds flags, and its name doesn't say of "
            "which split. Call it is_train, is_val or is_test."
        )
    return SplitColumns(table, None if flags else named, flags)


def _names_splits(table: Table, column: int) -> bool:
    if not table.rows or not all(split_in(r.cell(column) or "train") for r in table.rows[:20]):
        return False
    values = set(table.values(column)) - {""}
    splits = set(map(split_in, values))
    return len(values) < 6 and len(splits) > 1 and None not in splits and "/" not in "".join(values)


def _flags(table: Table, columns: list[int]) -> dict[int, str]:
    flags = {}
    for column in columns:
        match = _FLAG.fullmatch(plain(table.name(column)))
        split = match and split_named(match["split"])
        if split and cells.holds_flags(table, column):
            flags[column] = split
    if len(flags) == 1 and len(columns) > 1:
        [(column, split)] = flags.items()
        marked = sum(map(cells.is_set, table.values(column)))
        # Beside other flags, `train` is a vehicle. A `valid` that most rows have means sound.
        others = sum(cells.holds_flags(table, c) for c in columns if c != column)
        is_class = plain(table.name(column)) == "train" and others and 2 * marked < len(table.rows)
        if is_class or (split == "val" and 2 * marked > len(table.rows)):
            return {}
    return flags
