"""A table with a row per box, as Roboflow, TensorFlow's tools and `cropline predict` write it.

The columns are `xmin ymin xmax ymax`, `x1 y1 x2 y2`, `x y w h`, `x_center y_center width height` or
the like, in pixels or fractions, with any common prefix. A single `bbox` may hold all four. Further
points, as in `x3 y3 x4 y4`, give the box around them all.
"""

from components.core.errors import InputError, some
from components.core.recipe.data import Data
from components.core.storage import text
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Annotation, Drawn, Item
from components.example_gen.layouts import annotated_images, csv_table, label_files
from components.example_gen.listing import Listing
from components.example_gen.tables import box_columns, image_tables, label_columns
from components.example_gen.tables.image_tables import ImageTable
from components.example_gen.tables.table import Row


def _tables(tree: Tree, data: Data) -> list[ImageTable]:
    return [s for s in image_tables.naming_images(tree, data) if box_columns.find(s.table, data)]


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
    is_a_row_each = all(len(by_table[s.name]) == len(s.table.rows) for s, _ in chosen)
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
    """Sets `data.bbox` by the tables' numbers, and asks where the names and numbers don't tell."""
    boxes = {source.name: box_columns.find(source.table, data) for source in sources}
    unnamed = {name: box for name, box in boxes.items() if box and not box.shape}
    if guess := next((box for box in unnamed.values() if box.is_guess), None):
        names = tuple(map(guess.table.name, guess.columns))
        answers = {"data.columns.box": names}, {"data.columns.box": ()}
        listing.ask(f"The columns {some(names, 4)} may be a box.", unnamed, *answers)
    bare = {name: box for name, box in boxes.items() if box and box.may_be_centred}
    if not (unnamed or bare) or data.bbox != "auto":
        return data
    if unnamed:
        likely = box_columns.likely_forms(list(unnamed.values()))
    else:
        likely = box_columns.likely_forms(list(bare.values()), ("xywh", "cxcywh"))
    if data.known_boxes.form in likely:
        likely = [data.known_boxes.form]
    if unnamed or likely[0] == "cxcywh":  # Columns x, y, w and h say nothing of a later `bbox`.
        listing.box_form = likely[0]
    if {"xywh", "xyxy"} <= set(likely):  # Centres are too rare to be asked about by themselves.
        message = "A box's numbers may be a corner and two sides (xywh), or two corners (xyxy)."
        listing.ask(message, unnamed, *({"data.bbox": form} for form in likely))
    elif likely == ["cxcywh"] != [data.known_boxes.form]:
        message = "The boxes fit their images best if x and y are the centre, and not a corner."
        listing.ask(message, bare, {"data.bbox": "cxcywh"}, {"data.bbox": "xywh"})
    return data.model_copy(update={"bbox": likely[0]})


def items(source: ImageTable, rows: list[tuple[Row, Item]], data: Data) -> list[Item]:
    """Returns an item for each image, with the boxes of all its rows."""
    table = source.table
    box = box_columns.find(table, data) or box_columns.BoxColumns(table, [])
    shape, read_numbers = box_columns.shape_of(box, data), box_columns.reader(box)
    labels = label_columns.named_column(table, data)
    if labels is None and data.format != annotated_images.ANY_LABEL:
        taken = *box.columns, *box.sizes, table.column(["area"])
        others = label_columns.candidates(table, source.paths, data)
        labels = label_columns.only_column(table, [c for c in others if c not in taken])
    for row, item in rows:
        numbers, (width, height, _) = read_numbers(row)
        name = text.name(row.cell(labels))
        corners = shape(*numbers) if numbers else None
        objects = (Drawn(name, corners),) if corners or name else ()
        item.listed_annotation = Annotation(annotated_images.size_of(width, height), objects)
        # A row with a label and no box labels the whole image, as in `predict`'s table.
        if name and not corners and item.size >= 0:
            item.label, item.listed_annotation = name, None
    return annotated_images.joined([item for _, item in rows])
