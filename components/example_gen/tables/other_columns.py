"""What is known of an image beside its label: the rest of its table's row, and its slices."""

from components.core.errors import InputError, nearest
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.item import Item
from components.example_gen.tables import split_columns
from components.example_gen.tables.table import Row, Table

_LONGEST = 1000  # A cell is cut to so many characters.


def add_to_items(table: Table, paths: int, rows: list[tuple[Row, Item]], data: Data) -> None:
    """Gives each item the cells on which all the rows of its image agree."""
    if not (data.slices or data.keep_columns):
        return
    slices = {table.column([name]): name for name in data.slice_columns}
    used = {paths, *split_columns.find(table, data).columns} - slices.keys()
    names = {
        column: slices.get(column) or text.storable(name)
        for column, name in enumerate(table.header)
        if name and column not in used and name.casefold() != "label"
    }
    by_image: dict[str, dict[str, str]] = {}
    for row, item in rows if names else ():
        cells = {name: text.name(row.cell(c)[:_LONGEST]) for c, name in names.items()}
        item.columns = by_image.setdefault(item.path, cells)
        for name in [name for name, cell in item.columns.items() if cells[name] != cell]:
            if name in data.slices:
                raise InputError(
                    f"data.slices: {table.place(row)}, gives {item.path} a second {name}."
                )
            del item.columns[name]


def add_slices_of_paths(items: list[Item], data: Data) -> None:
    """Also checks that each slice is known of some image."""
    for pattern in data.slice_patterns:
        matches = [(item, m) for item in items if (m := pattern.search(text.storable(item.path)))]
        if not matches:
            raise InputError(
                f"data.slices {pattern.pattern} matches no path such as {items[0].path}."
            )
        for item, match in matches:
            parts = {name: text.name(part) for name, part in match.groupdict("").items()}
            item.columns = (item.columns or {}) | parts
    known = {name for item in items for name in item.columns or ()} if data.slices else set()
    for name in (name for name in data.slice_columns if name not in known):
        hint = r"For a part of the path, give a pattern such as (?P<camera>cam\d+)."
        raise InputError(
            f"data.slices: there is no column {name}. {nearest(name, known) if known else hint}"
        )
