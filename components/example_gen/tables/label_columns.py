"""The columns of a table that hold labels: a class, tags, numbers, or a flag for each class."""

import math
import re
from collections.abc import Callable

from components.core.artifacts.manifest import NO_CLASS, UNLABELLED
from components.core.errors import some
from components.core.recipe.data import Data, Target
from components.core.storage import text
from components.example_gen.item import Item
from components.example_gen.listing import Listing, QuestionError, Settings
from components.example_gen.tables import cells, split_columns
from components.example_gen.tables.table import Row, Table, plain

NAMES = (
    "label class classname category target labels labelname classlabel categoryname choice classid"
).split()
# What annotation tools and pandas add to a table.
_BOOKKEEPING = re.compile(r"|unnamed:\d+|index|annotationid|annotator|(cre|upd)atedat|leadtime")
# The names of columns that are often the labels, and of those that seldom are.
_LIKELY = re.compile(r"label|class|categ|target|diagnos|dx|finding|defect|disease|species", re.I)
_UNLIKELY = re.compile(
    r"(?<![a-z])(age|sex|gender|id|view|site|source|date|year|url|notes?)\b", re.I
)
FLOAT_FORM = re.compile(r"(-?\d+)[.,]0+")

Read = Callable[[Row], list[str] | list[float]]


class UnclearColumnError(QuestionError):
    """A table names images, and several of its columns could be their labels."""


def candidates(table: Table, paths: int, data: Data) -> list[int]:
    """Returns the columns that could hold labels: those that have no other meaning."""
    taken = {paths, *split_columns.find(table, data).columns}
    others = {plain(name) for name in (data.group, *data.slice_columns) if name}
    taken.update(c for c in range(table.width) if plain(table.name(c)) in others)
    if table.column(["annotationid"]) is not None:
        taken.update(c for c in range(table.width) if plain(table.name(c)) == "id")
    return [
        column
        for column in range(table.width)
        if column not in taken
        and not _BOOKKEEPING.fullmatch(plain(table.name(column)))
        and (table.header or any(table.values(column)))
    ]


def named_column(table: Table, data: Data) -> int | None:
    if data.columns.label:
        return table.require(data.columns.label, "data.columns.label")
    return table.column(NAMES)


def only_column(table: Table, others: list[int]) -> int:
    """Returns the one column that is left or, without a header, the one that holds words."""
    if len(others) > 1 and not table.header:
        numbers = [c for c in others if all(map(cells.is_number, table.values(c)))]
        # Four numbers are a box. Fewer may be grades, unless they have many values.
        grades = [
            c for c in numbers if 1 < len(set(table.values(c))) <= min(len(table.rows) / 2, 20)
        ]
        kept = set(others) - set(numbers) | set(grades if len(numbers) < 4 else ())
        others = sorted(kept) or others
    if len(others) != 1:
        raise UnclearColumnError(
            f"Which column of {table.path} holds the labels? It has "
            f"{some(table.header or table.rows[0].cells, 10)}.",
            [table.path],
            *answers(table, others),
        )
    return others[0]


def holds_classes(table: Table, column: int) -> bool:
    """Says whether a column's values recur, as those of captions and checksums don't."""
    return 1 < len(set(table.values(column))) <= max(len(table.rows) / 2, 3)


def answers(table: Table, columns: list[int]) -> list[Settings]:
    """Returns the ways to take labels from these columns, the likeliest first."""
    flags = [column for column in columns if table.header and cells.holds_flags(table, column)]

    def rank(column: int) -> tuple[bool, bool, bool, int]:
        name = table.name(column).replace("_", " ")
        is_sparse = 2 * table.values(column).count("") > len(table.rows)
        return not _LIKELY.search(name), is_sparse, bool(_UNLIKELY.search(name)), column

    rest = sorted(set(columns) - set(flags), key=rank)
    named = [c for c in rest if holds_classes(table, c) or len(table.rows) < 2]
    numbers = [c for c in rest if c not in named and cells.is_number(table.rows[0].cell(c))]
    return [
        *({"data.columns.label": table.name(column)} for column in named),
        *[{"outputs.tags": {"task": "multi_label", "label": "tags"}}] * (len(flags) > 1),
        *({"data.columns.label": table.name(column)} for column in flags),
        *({"outputs.value": {"task": "regression", "label": table.name(c)}} for c in numbers),
    ]


def label_rows(
    listing: Listing, name: str, table: Table, paths: int, rows: list[tuple[Row, Item]], data: Data
) -> list[Item]:
    """Returns the rows' items with their labels and targets. Doubts go into the listing."""
    others = candidates(table, paths, data)
    # A row of totals or of units would spoil what the columns are seen to hold.
    table = table._replace(rows=[row for row, item in rows if item.size >= 0] or table.rows)
    readers = {t.label: _reader(listing, name, table, others, t) for t in data.targets}
    classes = (readers[t.label] for t in data.targets if t.task == "classification")
    read_class = (
        next(classes, None) if data.targets else _class_reader(listing, table, others, data)
    )
    blank: list[str] = []
    for row, item in rows:
        if item.size < 0:
            continue
        item.targets = {column: read(row) for column, read in readers.items()} or None
        item.label = str(read_class(row)[0]) or None if read_class else NO_CLASS
        if item.label is None:
            is_meant = item.source_split == "test" or data.partly_labelled
            item.set_aside("left_out" if is_meant else "quarantined", f"has no label in {name}")
            item.cause = UNLABELLED if is_meant else None
            blank += [] if is_meant else [item.path]
    # A few blank cells are slips, which the quarantine lists.
    if len(blank) > max(3, len(rows) / 20):
        message = f"{name} has no label in {len(blank):,} of its {len(rows):,} rows."
        listing.ask(message, blank, {"data.partly_labelled": True})
    return _joined([item for _, item in rows], data)


def _class_reader(listing: Listing, table: Table, others: list[int], data: Data) -> Read:
    column = named_column(table, data)
    if column is None and (flags := _flag_columns(table, others)):
        marked = [len(_marked(table, flags, row)) for row in table.rows]
        words = [c for c in others if c not in flags and not cells.is_number(table.rows[0].cell(c))]
        rest = [c for c in others if c not in flags and holds_classes(table, c)]
        if set(marked) == {1} or not (words or rest):
            return _one_hot(table, flags)
    if column is None:
        column = only_column(table, others)
        listing.guessed_column = table.name(column)
    elif not data.columns.label and (rivals := _other_versions(table, column, others)):
        message = f"The labels may be the column {table.name(column)}, or {table.name(rivals[0])}."
        choices = ({"data.columns.label": table.name(c)} for c in (column, *rivals))
        listing.ask(message, [table.path], *choices)
    return lambda row: [text.name(row.cell(column))]


def _other_versions(table: Table, column: int, others: list[int]) -> list[int]:
    """Returns the other columns that are named as labels, and give some rows another class."""
    labels = table.values(column)
    names = {c: table.name(c).lower() for c in others if c != column}
    named = (
        c for c, name in names.items() if re.search("label|class", name) and "pred" not in name
    )
    classes = set(labels)
    return [
        other
        for other in named
        if set(values := table.values(other)) <= classes | {""} and any(values) and values != labels
    ]


def _flag_columns(table: Table, others: list[int]) -> list[int]:
    flags = [column for column in others if table.header and cells.holds_flags(table, column)]
    for column in set(others) - set(flags) if flags else ():
        odd = [row for row in table.rows if cells.flag_in(row.cell(column)) is None]
        if odd and 5 * len(odd) <= len(table.rows) and any(map(cells.is_set, table.values(column))):
            raise UnclearColumnError(
                f"{table.place(odd[0])}, has {odd[0].cell(column)[:40]!r} under "
                f"{table.name(column)}, where other rows have 0 or 1. Mend it, or name the column "
                "of labels with data.columns.label."
            )
    # Roboflow adds this column for the images that have no class.
    flags = [column for column in flags if plain(table.name(column)) != "unlabeled"]
    return flags if len(flags) > 1 else []


def _marked(table: Table, flags: list[int], row: Row) -> list[str]:
    return sorted(text.name(table.name(c)) for c in flags if cells.is_set(row.cell(c)))


def _one_hot(table: Table, flags: list[int]) -> Read:
    def read(row: Row) -> list[str]:
        marked = _marked(table, flags, row)
        if len(marked) > 1:
            message = f"{table.place(row)}, marks several classes: {some(marked)}."
            raise QuestionError(message, [table.path], *answers(table, flags))
        return marked or [""]

    return read


def _reader(listing: Listing, name: str, table: Table, others: list[int], target: Target) -> Read:
    is_absent = table.column([target.label]) is None and target.task != "regression"
    if is_absent and (flags := _flag_columns(table, others)):
        if target.task == "classification":
            return _one_hot(table, flags)
        return lambda row: _marked(table, flags, row)
    is_only = is_absent and not table.header and len(others) == 1
    column = others[0] if is_only else table.require(target.label, "outputs")
    if target.task == "classification":
        return lambda row: [text.name(row.cell(column))]
    if target.task == "multi_label":
        separator = target.separator or _space_if_between_tags(listing, name, table, column)
        return lambda row: cells.tags_in(row.cell(column), separator)
    number = cells.number_reader(table, column)
    # For a NaN the Validator stops the run, and names the image.
    return lambda row: [math.nan if (value := number(row)) is None else value]


def _space_if_between_tags(listing: Listing, name: str, table: Table, column: int) -> str | None:
    values = set(table.values(column))
    spaced = sorted(value for value in values if " " in value)
    if not spaced or any(re.search(r"[,;|\n\[{]", value) for value in values):
        return None
    if cells.tag_separator(values) == " ":
        return " "
    listing.warn(
        f"Under {table.name(column)}, a cell such as {spaced[0]!r} is read as one tag. If spaces "
        "divide the tags, set the output's separator to ' '.",
        [name],
    )
    return None


def unify_numbers(items: list[Item], known: frozenset[str] = frozenset()) -> None:
    """Writes 1.0 as 1 where both occur, as when one empty cell made pandas write floats."""
    names = {item.label for item in items if item.label} | known
    for item in items:
        for values in item.targets.values() if item.targets else ():
            names.update(value for value in values if isinstance(value, str))
    whole = {name: match[1] for name in names if (match := FLOAT_FORM.fullmatch(name))}
    if names.isdisjoint(whole.values()):
        return
    for item in items:
        item.label = item.label and whole.get(item.label, item.label)
        for column, values in item.targets.items() if item.targets else ():
            if item.targets and all(isinstance(value, str) for value in values):
                item.targets[column] = sorted({whole.get(str(v), str(v)) for v in values})


def _joined(items: list[Item], data: Data) -> list[Item]:
    """Gives an image the tags of all its rows, and quarantines it if its other values disagree."""
    if not data.targets:
        return items
    first_rows: dict[tuple[str, str | None, str | None], Item] = {}
    for item in items:
        first = first_rows.setdefault((item.path, item.label, item.source_split), item)
        if first is item or not first.targets or not item.targets:
            continue
        for target in data.targets:
            known, new = first.targets[target.label], item.targets[target.label]
            if target.task == "multi_label":
                first.targets[target.label] = sorted({*map(str, known), *map(str, new)})
            elif repr(known) != repr(new):
                reason = f"has two values under {target.label}: {known[0]} and {new[0]}"
                first.set_aside("quarantined", reason)
    return list(first_rows.values())
