"""A table with a row per box, as Roboflow, TensorFlow's tools and `cropline predict` write it."""

import math
import re
from collections.abc import Callable

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.corners import Corners, from_centre, from_corner, of_corners
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Annotation, Drawn, Item
from components.example_gen.layouts import annotated_images, csv_table, label_files
from components.example_gen.listing import Listing
from components.example_gen.tables import cells, image_tables, label_columns
from components.example_gen.tables.image_tables import ImageTable
from components.example_gen.tables.table import Row, Table, plain

Shape = Callable[[float, float, float, float], Corners]

# The names of a box's four columns, which may each start with `box` or `bbox`.
_FORMS: list[tuple[str, Shape]] = [
    ("xmin ymin xmax ymax", of_corners),
    ("minx miny maxx maxy", of_corners),
    ("x1 y1 x2 y2", of_corners),
    ("x0 y0 x1 y1", of_corners),
    ("xtl ytl xbr ybr", of_corners),
    ("left top right bottom", of_corners),
    *(
        (f"{start} {sides}", shape)
        for sides in ("w h", "width height")
        for start, shape in [
            ("x y", from_corner),
            ("xmin ymin", from_corner),
            ("left top", from_corner),
            ("xcenter ycenter", from_centre),
            ("centerx centery", from_centre),
            ("cx cy", from_centre),
            ("xc yc", from_centre),
        ]
    ),
]


def _box_columns(table: Table) -> tuple[list[int], Shape] | None:
    """Returns a box's four columns, or the one that holds all four numbers, and their meaning."""
    if not table.header:
        # As keras-retinanet has it: the path, the corners and the class.
        forms = {tuple(map(cells.is_number, row.cells)) for row in table.rows[:20] if row.cell(1)}
        is_boxes = forms == {(False, True, True, True, True, False)}
        return ([1, 2, 3, 4], of_corners) if is_boxes else None
    header = list(map(plain, table.header))
    for prefix in ("bbox", "box", ""):
        for names, shape in _FORMS:
            wanted = [prefix + name for name in names.split()]
            if set(wanted) <= set(header):
                return list(map(header.index, wanted)), shape
    return ([header.index("bbox")], from_corner) if "bbox" in header else None


def has_boxes(table: Table) -> bool:
    form = _box_columns(table)
    return form is not None and any(any(table.values(column)) for column in form[0])


def _tables(tree: Tree, data: Data) -> list[ImageTable]:
    return [source for source in image_tables.naming_images(tree, data) if has_boxes(source.table)]


def fits(tree: Tree, data: Data) -> bool:
    # The recipe's outputs learn from columns, and the corners may be among them.
    return not data.targets and bool(_tables(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    chosen = csv_table.choose(tree, _tables(tree, data))
    if not chosen:
        raise InputError(
            f"{tree.root} has no table with a row per box. It needs the columns path, label, xmin, "
            "ymin, xmax and ymax."
        )
    listing = Listing([], cuts_boxes=True, one_class_per_image=False)
    by_table = {}
    for source, split in chosen:
        rows = image_tables.rows_with_items(tree, data, source, split)
        by_table[source.name] = items(source, rows, data)
        if source.table.column(["bbox"]) is not None and source.table.unit == "line":
            message = "The column bbox is read as left, top, width and height, as COCO has it."
            listing.doubt(f"{message} For corners, use xmin, ymin, xmax and ymax.", [source.name])
    label_files.join(tree, listing, {s.name: split for s, split in chosen}, by_table)
    is_a_row_each = len(listing.used) == sum(len(source.table.rows) for source, _ in chosen)
    first = chosen[0][0]
    if is_a_row_each and first.is_at_top and first.table.column(["xmin"]) is None:
        # Such a table labels whole images, as traffic signs' and cars' do, and adds where they are.
        listing.cuts_boxes, listing.one_class_per_image = False, True
        listing.doubt(
            "Each image has one box, and is used whole. To cut the boxes, set crop.mode=boxes.",
            listing.label_files,
        )
    return listing


def items(source: ImageTable, rows: list[tuple[Row, Item]], data: Data) -> list[Item]:
    """Returns an item for each image, with the boxes of all its rows."""
    table = source.table
    columns, shape = _box_columns(table) or ([], of_corners)
    sizes = [_size_column(table, side, columns) for side in ("width", "height")]
    labels = label_columns.named_column(table, data)
    others = label_columns.candidates(table, source.paths, data)
    others = [column for column in others if column not in (*columns, *sizes)]
    if labels is None and data.format != annotated_images.ANY_LABEL:
        labels = label_columns.only_column(table, others)
    readers = {c: cells.number_reader(table, c) for c in (*columns, *sizes) if c is not None}
    for row, item in rows:
        width, height = (readers[c](row) if c is not None else None for c in sizes)
        numbers = _numbers(table, row, columns, readers)
        name = text.name(row.cell(labels))
        corners = shape(*numbers) if numbers else None
        objects = (Drawn(name, corners),) if corners or name else ()
        item.listed_annotation = Annotation(annotated_images.size_of(width, height), objects)
        # A row with a label and no box labels the whole image, as in `predict`'s table.
        if name and not corners and item.size >= 0:
            item.label, item.listed_annotation = name, None
    return annotated_images.joined([item for _, item in rows])


def _size_column(table: Table, side: str, box: list[int]) -> int | None:
    column = table.column([f"image{side}", f"img{side}", side])
    return None if column in box else column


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
    if not len(finite) == len(numbers) == 4:
        raise InputError(
            f"{table.place(row)}, has the box {' '.join(written)[:80]!r}, which isn't four numbers."
        )
    return finite
