"""FiftyOne's exports: `labels.json` with classes, tags or detections, and `samples.json`.

`data.columns.label` chooses among label fields.
"""

from collections.abc import Iterator
from typing import Any

from components.core.recipe.data import Data
from components.example_gen.corners import from_corner
from components.example_gen.folder.split_names import split_named
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Drawn
from components.example_gen.layouts import annotated_images, label_files
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing
from components.example_gen.tables import table_files

_LABEL_TYPES = ("Classification", "Classifications", "Detections")


def _is_fiftyone(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    samples = value.get("samples")
    if isinstance(samples, list) and samples and isinstance(samples[0], dict):
        return "filepath" in samples[0] and "tags" in samples[0]
    return isinstance(value.get("labels"), dict) and value.keys() <= {"classes", "labels"}


def fits(tree: Tree, data: Data) -> bool:
    return bool(label_files.json_files(tree, data, _is_fiftyone))


def read(tree: Tree, data: Data) -> Listing:
    def images_in(tree: Tree, path: str) -> Iterator[AnnotatedImage]:
        export = table_files.read_json(tree, path)
        if "samples" in export:
            return _of_samples(export["samples"], data.columns.label)
        classes = export.get("classes") or []
        return (
            AnnotatedImage(name, _objects(own, classes)) for name, own in export["labels"].items()
        )

    paths = label_files.json_files(tree, data, _is_fiftyone)
    return annotated_images.read(tree, data, "FiftyOne", paths, images_in)


def _objects(value: Any, classes: list[str]) -> list[Drawn]:
    if value is None or isinstance(value, list):
        return [drawn for part in value or () for drawn in _objects(part, classes)]
    about = value if isinstance(value, dict) else {"label": value}
    if "label" not in about:
        return _objects(about.get("detections") or about.get("classifications"), classes)
    label, box = about["label"], about.get("bounding_box")
    is_number = isinstance(label, int | float) or (str(label).isdigit() and label not in classes)
    if is_number and classes:
        if float(label) not in range(len(classes)):
            raise ValueError(f"it has the label {label}, and {len(classes)} classes")
        label = classes[int(label)]
    return [annotated_images.drawn(label, from_corner(*map(float, box)) if box else None)]


def _of_samples(samples: list[dict[str, Any]], field: str | None) -> Iterator[AnnotatedImage]:
    fields = {
        name
        for sample in samples
        for name, value in sample.items()
        if isinstance(value, dict) and value.get("_cls") in _LABEL_TYPES
    }
    field = field or (min(fields) if len(fields) == 1 else "ground_truth")
    if field not in fields:
        raise ValueError(f"its label fields are {sorted(fields)}. Name one with data.columns.label")
    for sample in samples:
        split = next(filter(None, map(split_named, sample.get("tags") or ())), None)
        yield AnnotatedImage(sample["filepath"], _objects(sample.get(field), []), split=split)
