"""A table with a row per box, as Roboflow, TensorFlow's tools and `cropline predict` write it."""

import math
import re
from collections import Counter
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
_BBOX: dict[str, Shape] = {"xywh": from_corner, "xyxy": of_corners, "cxcywh": from_centre}


def _box_columns(table: Table) -> tuple[list[int], Shape] | None:
    """Returns a box's four columns, or the one that holds all four numbers, and their meaning."""
    if not table.header:
        # As keras-retinanet has it: the path, the corners and the class.
        forms = {tuple(map(cells.is_number, row.cells)) for row in table.rows[:20] if row.cell(1)}
        is_boxes = forms == {(False, True, True, True, True, False)}
        return ([1, 2, 3, 4], of_corners) if is_boxes else None
    header = [re.sub(r"\W", "", plain(name)) for name in table.header]
    forms = [
        (not (before or after), "box" in before + after, [header.index(n) for n in wanted], shape)
        for names, shape in _FORMS
        for before, first, after in (name.rpartition(names.split()[0]) for name in header)
        if first and set(wanted := [before + n + after for n in names.split()]) <= set(header)
    ]
    if forms:
        return max(forms, key=lambda form: (form[1], form[0]))[2:]
    single = next((name for name in ("bbox", "boundingbox") if name in header), None)
    return ([header.index(single)], from_corner) if single else None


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
    data = with_bbox_form(listing, [source for source, _ in chosen], data)
    by_table = {}
    for source, split in chosen:
        rows = image_tables.rows_with_items(tree, data, source, split)
        by_table[source.name] = items(source, rows, data)
    label_files.join(tree, listing, {s.name: split for s, split in chosen}, by_table)
    is_a_row_each = len(listing.used) == sum(len(source.table.rows) for source, _ in chosen)
    first = chosen[0][0]
    if is_a_row_each and first.table.unit == "line" and first.table.column(["xmin"]) is None:
        # Such a table labels whole images, as traffic signs' and cars' do, and adds where they are.
        listing.cuts_boxes, listing.one_class_per_image = False, True
        listing.ask(
            "Each image has one box, so its label may be for the box or for the whole image.",
            listing.label_files * (data.crop_mode == "auto"),
            {"crop.mode": "whole"},
            {"crop.mode": "boxes"},
        )
    return listing


def with_bbox_form(listing: Listing, sources: list[ImageTable], data: Data) -> Data:
    """Sets `data.bbox` by the tables' numbers, and asks where they allow several forms."""
    misfits: Counter[str] = Counter()
    names, boxes = [], 0
    for source in sources if data.bbox == "auto" else ():
        table, (columns, _) = source.table, _box_columns(source.table) or ([], None)
        if len(columns) != 1:
            continue
        names.append(source.name)
        known = [*(_size_column(table, s, []) for s in ("width", "height")), table.column(["area"])]
        readers = [None if c is None else cells.number_reader(table, c) for c in known]
        for row in table.rows:
            if numbers := _numbers(table, row, columns, {}):
                facts = [reader and reader(row) for reader in readers]
                misfits.update({f: _misfit(shape(*numbers), *facts) for f, shape in _BBOX.items()})
                boxes += 1
    if not boxes:
        return data
    # A few boxes may be drawn badly. COCO's form is the usual one, and centres are rare.
    least = min(misfits[form] for form in _BBOX) + boxes // 50
    likely = [form for form in _BBOX if misfits[form] <= least]
    if {"xywh", "xyxy"} <= set(likely):
        message = "The column bbox may be a corner and two sides (xywh), or two corners (xyxy)."
        # Sides that always exceed the corner are hardly chance, if there are many.
        likely.sort(key=lambda form: form != ("xyxy" if boxes > 20 else "xywh"))
        listing.ask(message, names, *({"data.bbox": form} for form in likely))
    return data.model_copy(update={"bbox": likely[0]})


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


def items(source: ImageTable, rows: list[tuple[Row, Item]], data: Data) -> list[Item]:
    """Returns an item for each image, with the boxes of all its rows."""
    table = source.table
    columns, shape = _box_columns(table) or ([], of_corners)
    shape = _BBOX.get(data.bbox, shape) if len(columns) == 1 else shape
    sizes = [_size_column(table, side, columns) for side in ("width", "height")]
    labels = label_columns.named_column(table, data)
    others = label_columns.candidates(table, source.paths, data)
    others = [
        column for column in others if column not in (*columns, *sizes, table.column(["area"]))
    ]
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
    column = table.column([f"image{side}", f"img{side}", f"image{side[0]}", f"img{side[0]}", side])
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
