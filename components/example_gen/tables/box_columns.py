"""The columns of a table that hold a box, and what their four numbers mean."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from components.core.errors import InputError
from components.core.recipe.data import BoxForm, Data
from components.example_gen.corners import Corners, around, from_centre, from_corner, of_corners
from components.example_gen.tables import cells
from components.example_gen.tables.table import Row, Table, plain

Shape = Callable[[float, float, float, float], Corners]

# The names of a box's four columns, which may all have one prefix or suffix, such as `bbox_`.
_FORMS: list[tuple[str, Shape]] = [
    ("xmin ymin xmax ymax", of_corners),
    ("minx miny maxx maxy", of_corners),
    ("x1 y1 x2 y2", of_corners),
    ("x0 y0 x1 y1", of_corners),
    ("xtl ytl xbr ybr", of_corners),
    ("xstart ystart xend yend", of_corners),
    ("startx starty endx endy", of_corners),
    ("ulx uly lrx lry", of_corners),
    ("tlx tly brx bry", of_corners),
    ("left top right bottom", of_corners),
    *(
        (f"{start} {sides}", shape)
        for sides in ("w h", "width height")
        for start, shape in [
            ("x y", from_corner),
            ("xmin ymin", from_corner),
            ("left top", from_corner),
            ("xcenter ycenter", from_centre),
            ("xcentre ycentre", from_centre),
            ("centerx centery", from_centre),
            ("cx cy", from_centre),
            ("xc yc", from_centre),
        ]
    ),
]
_SHAPES: dict[BoxForm, Shape] = {"xywh": from_corner, "xyxy": of_corners, "cxcywh": from_centre}
# Words in other names that suggest a place or a length, across and then down.
_AXES = [
    re.compile(r"x[a-z]?|x(min|max)|left|right|col(umn)?|(w|width)"),
    re.compile(r"y[a-z]?|y(min|max)|top|bottom|row|(h|height)"),
]
_FOR_ALL_FOUR = re.compile(r"(b|bounding)?box(es)?|rect(angle)?|roi|coord(inate)?s")
_FOUR_NUMBERS = re.compile(r"[\[(]?\s*[-\d.]+(?:[\s,;]+[-\d.]+){3}\s*[\])]?")


class BoxColumns(NamedTuple):
    table: Table
    columns: list[int]  # Four, one that holds all four numbers, or two for each point of a polygon.
    shape: Shape | None = None  # None where the names don't tell.
    is_guess: bool = False
    may_be_centred: bool = False  # A bare x and y are a corner, or in some tools the centre.

    @property
    def sizes(self) -> list[int | None]:
        """The columns of the image's width and height."""
        sizes = (
            self.table.column(
                [f"image{side}", f"img{side}", f"image{side[0]}", f"img{side[0]}", side]
            )
            for side in ("width", "height")
        )
        return [None if column in self.columns else column for column in sizes]


def find(table: Table, data: Data) -> BoxColumns | None:
    """Returns a table's box, if any row has one."""
    if data.columns.box is None:
        box = _as_known(table, data) or _by_usual_names(table)
        box = box or _in_one_column(table) or _by_guess(table)
    else:
        box = BoxColumns(table, [table.require(n, "data.columns.box") for n in data.columns.box])
    return box if box and any(any(table.values(column)) for column in box.columns) else None


def _as_known(table: Table, data: Data) -> BoxColumns | None:
    """Finds the columns that held the boxes of a model's own data, if this table has them too."""
    names = data.known_boxes.columns
    try:
        columns = [table.require(name, "data.columns.box") for name in names]
    except InputError:
        return None
    return BoxColumns(table, columns) if columns else None


def _by_usual_names(table: Table) -> BoxColumns | None:
    if not table.header:
        # As keras-retinanet has it: the path, the corners and the class.
        kinds = {tuple(map(cells.is_number, row.cells)) for row in table.rows[:20] if row.cell(1)}
        is_boxes = kinds == {(False, True, True, True, True, False)}
        return BoxColumns(table, [1, 2, 3, 4], of_corners) if is_boxes else None
    header = [re.sub(r"\W", "", plain(name)) for name in table.header]
    ranked = []
    for names, shape in _FORMS:
        for before, first, after in (name.rpartition(names.split()[0]) for name in header):
            wanted = [before + name + after for name in names.split()]
            if first and set(wanted) <= set(header):
                rank = "box" in before + after, not before + after
                if first[-1].isdigit():  # Further points make it a polygon, or a turned box.
                    points = ([f"{before}{axis}{n}{after}" for axis in "xy"] for n in range(100))
                    wanted = [name for own in points if set(own) <= set(header) for name in own]
                columns = list(map(header.index, wanted))
                ranked.append(
                    (rank, BoxColumns(table, columns, shape, may_be_centred=first == "x"))
                )
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _in_one_column(table: Table) -> BoxColumns | None:
    for column, name in enumerate(map(plain, table.header)):
        if _FOR_ALL_FOUR.fullmatch(name):
            first = next(filter(None, table.values(column)), "")
            if name == "bbox" or _FOUR_NUMBERS.fullmatch(first[:200]):
                return BoxColumns(table, [column])
    return None


def _by_guess(table: Table) -> BoxColumns | None:
    """Finds four columns of numbers in a row, whose names suggest two for each axis."""
    axes: dict[int, tuple[int, bool]] = {}  # Each column's axis, and whether it is a length.
    for column, name in enumerate(table.header):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        for axis, pattern in enumerate(_AXES):
            matches = [match for word in words if (match := pattern.fullmatch(word))]
            if matches and cells.is_number(next(filter(None, table.values(column)), "")):
                axes[column] = axis, any(match[match.re.groups] for match in matches)
    for start in axes:
        own = [column for column in range(start, start + 4) if column in axes]
        across, down = ([c for c in own if axes[c][0] == axis] for axis in (0, 1))
        if len(across) == len(down) == 2 and not (axes[across[0]][1] or axes[down[0]][1]):
            return BoxColumns(table, [across[0], down[0], across[1], down[1]], is_guess=True)
    return None


def likely_forms(
    boxes: list[BoxColumns], forms: Collection[BoxForm] = tuple(_SHAPES)
) -> list[BoxForm]:
    """Returns the values of `data.bbox` that fit the numbers best, the likeliest first."""
    misfits: Counter[str] = Counter()
    rows = 0
    for box in boxes:
        read = reader(box, box.table.column(["area"]))
        for numbers, facts in map(read, box.table.rows):
            rows += bool(numbers)
            for form in forms if numbers else ():
                misfits[form] += _misfit(_SHAPES[form](*numbers), *facts)
    # A few boxes may be drawn badly.
    least = min(misfits[form] for form in forms) + rows // 50
    likely = [form for form in forms if misfits[form] <= least]
    # COCO's form is the usual one, but many sides that all exceed their corner are no chance.
    return sorted(likely, key=lambda form: form != "xyxy") if rows > 20 else likely


def shape_of(box: BoxColumns, data: Data) -> Shape:
    if box.may_be_centred and data.bbox == "cxcywh":
        return from_centre
    return box.shape or _SHAPES.get(data.bbox, from_corner)


def reader(
    box: BoxColumns, area: int | None = None
) -> Callable[[Row], tuple[list[float], list[float | None]]]:
    """Returns a reader of a row's four numbers, and of its image's width, height and `area`."""
    table, others = box.table, [*box.sizes, area]
    single = box.columns if len(box.columns) == 1 else []
    columns = {*box.columns, *others} - {*single}
    readers = {c: cells.number_reader(table, c) for c in columns if c is not None}

    def read(row: Row) -> tuple[list[float], list[float | None]]:
        facts = [None if column is None else readers[column](row) for column in others]
        return _numbers(table, row, box.columns, readers), facts

    return read


def _misfit(box: Corners, width: float | None, height: float | None, area: float | None) -> int:
    """Returns 2 for a box that can't be, 1 for one that is larger than its `area`, and else 0."""
    x0, y0, x1, y1 = box
    if max(box) <= 1.5:  # Fractions of the image.
        width, height, area = 1, 1, None
    is_inside = all(
        not side or (start >= -0.02 * side and end <= 1.02 * side)
        for start, end, side in ((x0, x1, width), (y0, y1, height))
    )
    # The area is the box's own, or that of an outline which fills a part of it.
    share = area / ((x1 - x0) * (y1 - y0) or 1) if area else 1
    if x0 > x1 or y0 > y1 or not is_inside or share > 1.1:
        return 2
    return int(share < 0.9)


def _numbers(
    table: Table, row: Row, columns: list[int], readers: dict[int, Callable[[Row], float | None]]
) -> list[float]:
    written = [row.cell(column) for column in columns]
    if not any(cell.strip("[]") and cell.lower() != "nan" for cell in written):
        return []
    if len(columns) == 1:
        parts = re.split(r"[\s,;]+", written[0].strip("[]() "))
        numbers = [
            float(part) if re.fullmatch(r"-?\d+\.?\d*(e-\d+)?", part) else None for part in parts
        ]
    else:
        numbers = [readers[column](row) for column in columns]
    finite = [number for number in numbers if number is not None and math.isfinite(number)]
    if not len(finite) == len(numbers) == max(len(columns), 4):
        needed = len(columns) if len(columns) > 4 else "four"
        raise InputError(
            f"{table.place(row)}, has the box {' '.join(written)[:80]!r}, which isn't {needed} "
            "numbers."
        )
    return finite if len(finite) == 4 else [*around(zip(finite[::2], finite[1::2], strict=True))]
