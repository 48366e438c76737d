"""The table of people's decisions about labels, which `review` writes and anyone may edit.

It is CSV, and needs only `path` and `label`. Of several rows about one label, the last counts.
Columns of your own are kept.

- `path`: the image, relative to the data folder. A new photo's starts with `workspace:added/`.
- `label`: the class, or tags with `;` between them.
- `decision`: `relabel`, which is the default, `keep` or `leave_out`.
- `digest`: the image's content, by which the row follows it through a rename.
- `box`: xmin, ymin, xmax and ymax of one box, as fractions with spaces between them.
- `column`: with several outputs, the label's column in your table.
- `was`: the label that the image had. If that changes in the source later, the source wins.
- `review_id`: the decision on the page that added the row. An undo removes that row.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable
from typing import cast, get_args

from components.core import limits
from components.core.errors import InputError, nearest
from components.core.images.geometry import Box
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen.item import Correction, Decision
from components.example_gen.tables.table import Table, plain, read_table

FILE = "corrections.csv"  # In a workspace.
# A workspace's folder of the new photos that were labelled in `review`, and how their paths start.
_ADDED = "added"
ADDED_PREFIX = f"workspace:{_ADDED}/"
REVIEW_ID = "review_id"  # The column by which an undo on the review page finds its row.

_COLUMNS = ("path", "label", "decision", "was", "box", "column", "digest")
_HEADER = re.compile(
    r"^(?=.*\blabel\b)(.*[,;\t|])?[\" ]*(path|digest)[\" ]*([,;\t|].*)?$", re.I | re.M
)
_FORMULA = re.compile(r"'*[=+\-@]")


def location(data: Data, workspace: str) -> str:
    return data.corrections or files.join(workspace, FILE)


def added_file(path: str, workspace: str) -> str | None:
    """Returns where an added photo lies, or None if the path is not that of one."""
    name = path.removeprefix(ADDED_PREFIX)
    is_added = name != path and "/" not in name and name.strip(".")
    return files.join(workspace, _ADDED, name) if is_added else None


def load(path: str, must_exist: bool = False) -> list[Correction]:
    """Returns the rows that count: of several about one label, the last."""
    if must_exist and not files.info(path):
        raise InputError(f"data.corrections: {path} doesn't exist. `review` creates it.")
    rows = load_all(path)
    last = {row.subject: place for place, row in enumerate(rows)}
    return [rows[place] for place in sorted(last.values())]


def load_all(path: str) -> list[Correction]:
    if not (info := files.info(path)):
        return []
    if info.size > limits.CORRECTIONS_BYTES:
        raise InputError(
            f"{path} is over {limits.CORRECTIONS_BYTES >> 30} GiB, the most for corrections."
        )
    if not (source := text.decode(files.read(path))).strip():
        return []
    if (table := read_table(path, source, ["path", "digest"])) is None:
        raise InputError(f"{path} needs a header row with the columns path and label.")
    table.require("label", "corrections")
    places = {name: table.column([name]) for name in _COLUMNS}
    own = _own_columns(table, places.values())
    rows = []
    for row in table.rows:
        table.check_width(row)
        cells = {name: _unquoted(row.cell(place)) for name, place in places.items()}
        notes = tuple((name, _unquoted(row.cell(place))) for name, place in own.items())
        rows.append(_checked(cells, table.place(row))._replace(notes=notes))
    return rows


def _own_columns(table: Table, known: Collection[int | None]) -> dict[str, int]:
    """Returns the places of people's own columns. One without a name of its own is given one."""
    own: dict[str, int] = {}
    for place, name in enumerate(table.header):
        if place not in known and (name not in ("", REVIEW_ID) or any(table.values(place))):
            own[name if name and name not in own else f"column {place + 1}"] = place
    return own


def _checked(cells: dict[str, str], where: str) -> Correction:
    decisions = {plain(name): name for name in get_args(Decision)}
    if (decision := decisions.get(plain(cells["decision"] or "relabel"))) is None:
        hint = nearest(cells["decision"], decisions.values())
        raise InputError(f"{where}, has the decision {cells['decision']!r}. {hint}")
    if not (cells["path"] or cells["digest"]):
        raise InputError(f"{where}, names no image. Give its path.")
    if not (cells["label"] or cells["decision"]):
        raise InputError(f"{where}, has no label. Give one, or the decision leave_out.")
    try:
        box = Box.from_text(cells["box"])
    except (TypeError, ValueError):
        box = None
    if box is None or not all(0 <= corner <= 1 for corner in box.corners):
        raise InputError(f"{where}: box takes xmin ymin xmax ymax, as fractions from 0 to 1.")
    label, was = text.name(cells["label"]), text.name(cells["was"])
    if fault := text.label_fault(label):
        raise InputError(f"{where}, {fault}.")
    return Correction(
        cells["path"],
        label,
        cast(Decision, decision),
        was,
        box.text,
        cells["column"],
        cells["digest"].lower(),
    )


def save(path: str, rows: Iterable[Correction]) -> None:
    """Writes the table. Its byte-order mark tells spreadsheets that it is UTF-8."""
    cells = [{**dict(row.notes), **{name: getattr(row, name) for name in _COLUMNS}} for row in rows]
    columns = dict.fromkeys([*_COLUMNS, *(name for row in cells for name in row)])
    if not any(row.get(REVIEW_ID) for row in cells):
        columns.pop(REVIEW_ID, None)
    # A title above the header stays, and so does the delimiter that the user's spreadsheet wants.
    header = _HEADER.search(source := text.decode(files.read(path)) if files.info(path) else "")
    (buffer := io.StringIO()).write(source[: header.start()] if header else "")
    delimiter = max(",;\t|", key=header[0].count) if header else ","
    writer = csv.DictWriter(buffer, list(columns), delimiter=delimiter, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({name: _quoted(cell) for name, cell in row.items()} for row in cells)
    files.write(path, buffer.getvalue().encode("utf-8-sig"))


def _quoted(cell: str) -> str:
    """A spreadsheet would take text that starts like a formula for one."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
