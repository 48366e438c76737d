"""Label Studio's exports: its full JSON, and the regions in its short JSON and its CSV.

Choices in the two short forms are an ordinary table.

Of several annotations, the ground truth or else the last stands. A choice for a region labels its
box, and a taxonomy gives its last step. `data.columns.label` chooses among controls.
"""

import re
from collections.abc import Iterator
from typing import Any

from components.core.errors import InputError, nearest, some
from components.core.recipe.data import Data
from components.core.storage import documents
from components.example_gen.corners import Corners, around, from_centre, from_corner, turned
from components.example_gen.folder.tree import Tree, is_image
from components.example_gen.item import FRACTIONS, Drawn
from components.example_gen.layouts import annotated_images, label_files
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing, QuestionError
from components.example_gen.tables import image_tables, table_files

_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices", "taxonomy")
_IN_A_CELL = re.compile(r'\[\{.*"(original_width|taxonomy)"', re.DOTALL)


def _is_full(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return (
        isinstance(first, dict) and isinstance(first.get("data"), dict) and "annotations" in first
    )


def _regions_in(cell: str) -> list[dict[str, Any]]:
    return list(documents.parse_json(cell)) if _IN_A_CELL.match(cell) else []


def _short_forms(tree: Tree, data: Data) -> dict[str, image_tables.ImageTable]:
    return {
        source.name: source
        for source in image_tables.naming_images(tree, data)
        if any(_IN_A_CELL.match(cell) for row in source.table.rows[:1000] for cell in row.cells)
    }


def _paths(tree: Tree, data: Data) -> list[str]:
    return label_files.json_files(tree, data, _is_full) or list(_short_forms(tree, data))


def fits(tree: Tree, data: Data) -> bool:
    return bool(_paths(tree, data))


def read(tree: Tree, data: Data) -> Listing:
    def images_in(tree: Tree, path: str) -> Iterator[AnnotatedImage]:
        if path in label_files.json_files(tree, data, _is_full):
            tasks = table_files.read_json(tree, path)
            control = _control(tree, data, path, tasks)
            yield from (_of_task(task, control) for task in tasks)
            return
        source = _short_forms(tree, data)[path]
        # An image has a row for each time that it was annotated, and the last one stands.
        for name, row in {row.cell(source.paths): row for row in source.table.rows}.items():
            regions = [region for cell in row.cells for region in _regions_in(cell)]
            yield AnnotatedImage(
                name,
                [drawn for own in regions for drawn in _objects(own, _corners(own, own))],
                FRACTIONS,
            )

    return annotated_images.read(tree, data, "Label Studio", _paths(tree, data), images_in)


def _results(task: dict[str, Any]) -> list[dict[str, Any]]:
    done = [own for own in task["annotations"] if not own.get("was_cancelled")]
    # Of several annotations, the one marked as ground truth stands, or else the last.
    done.sort(key=lambda own: bool(own.get("ground_truth")))
    return [result for result in (done[-1]["result"] if done else ()) if "value" in result]


def _control(tree: Tree, data: Data, path: str, tasks: list[dict[str, Any]]) -> str | None:
    """Returns the name of the control whose labels count, or None if those of all do."""
    results = [result for task in tasks for result in _results(task)]
    labelled = [result for result in results if not result["value"].keys().isdisjoint(_LABELS)]
    names = list(dict.fromkeys(str(result.get("from_name")) for result in labelled))
    if (given := data.columns.label) and names and given not in names:
        hint = nearest(given, names)
        raise InputError(f"data.columns.label: {tree.full(path)} has no control {given}. {hint}")
    # Rectangles and polygons are only two ways to draw, but a choice asks another question.
    has_choices = any(result["value"].keys() & {"choices", "taxonomy"} for result in labelled)
    is_free = data.targets or data.format == annotated_images.ANY_LABEL
    if len(names) > 1 and has_choices and not given and not is_free:
        message = f"Which control in {tree.full(path)} gives the labels? It has {some(names, 10)}."
        raise QuestionError(message, [path], *({"data.columns.label": name} for name in names))
    return given


def _of_task(task: dict[str, Any], control: str | None) -> AnnotatedImage:
    names = [value for value in task["data"].values() if isinstance(value, str)]
    name = next(filter(is_image, names), None) or task["data"]["image"]
    results = _results(task)
    boxes = [_corners(result["value"], result) for result in results]
    # A choice for one region has that region's id.
    regions = {r["id"]: box for r, box in zip(results, boxes, strict=True) if box and "id" in r}
    objects = [
        drawn
        for result, box in zip(results, boxes, strict=True)
        if control in (None, result.get("from_name"))
        for drawn in _objects(result["value"], box or regions.get(result.get("id")))
    ]
    return AnnotatedImage(name, objects, FRACTIONS)


def _objects(value: dict[str, Any], corners: Corners | None) -> list[Drawn]:
    # A region that was given no class still shows that the image is no background.
    names = next((value[kind] or [None] * bool(corners) for kind in _LABELS if kind in value), ())
    # A taxonomy gives a path for each label, whose last step names it.
    leaves = (name[-1] if isinstance(name, list) else name for name in names)
    return [annotated_images.drawn(name, corners) for name in leaves]


def _corners(value: dict[str, Any], about: dict[str, Any]) -> Corners | None:
    """Returns a region's corners in fractions. Label Studio writes percentages."""
    if "points" in value:
        corners = around(value["points"])
    elif "radiusX" in value:
        sides = 2 * value["radiusX"], 2 * value["radiusY"]
        corners = from_centre(value["x"], value["y"], *sides)
    elif "width" in value:
        corners = from_corner(*(float(value[n]) for n in ("x", "y", "width", "height")))
    else:
        return None
    aspect = 1.0
    if degrees := value.get("rotation"):
        # A turn keeps its shape only where both axes have the same scale.
        aspect = about["original_width"] / (about["original_height"] or 1) or 1
        x0, y0, x1, y1 = corners
        pivot = complex(value["x"] * aspect, value["y"])
        corners = turned((x0 * aspect, y0, x1 * aspect, y1), degrees, pivot)
    x0, y0, x1, y1 = corners
    return x0 / aspect / 100, y0 / 100, x1 / aspect / 100, y1 / 100
