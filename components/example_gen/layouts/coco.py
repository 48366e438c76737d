"""COCO's JSON: images, categories, and annotations that each have a box or a polygon.

There may be a file for each split. A polygon, or a box with a `rotation`, gives the box around it.
Crowds are skipped.
"""

from collections.abc import Iterator
from typing import Any

from components.core.recipe.data import Data
from components.example_gen.corners import Corners, around, from_corner, turned
from components.example_gen.folder.tree import Tree, stem_of
from components.example_gen.item import Crowd, Drawn
from components.example_gen.layouts import annotated_images, label_files
from components.example_gen.layouts.annotated_images import AnnotatedImage
from components.example_gen.listing import Listing
from components.example_gen.tables import table_files

# COCO's download has these beside its instances.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def _is_coco(value: Any) -> bool:
    # COCO's captions have no categories, and its test images no annotations.
    return (
        isinstance(value, dict)
        and all(value.get(k) for k in ("images", "annotations"))
        and ("categories" in value)
    )


def fits(tree: Tree, data: Data) -> bool:
    return bool(label_files.json_files(tree, data, _is_coco))


def read(tree: Tree, data: Data) -> Listing:
    paths = label_files.json_files(tree, data, _is_coco)
    listing = annotated_images.read(
        tree, data, "COCO", paths, _images, lambda path: stem_of(path).startswith("instances")
    )
    listing.unused_files = [p for p in tree.documents if stem_of(p).startswith(_OTHER_TASKS)]
    return listing


def _by_id(entries: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if by_id.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two {what} have the id {entry['id']}")
    return by_id


def _images(tree: Tree, path: str) -> Iterator[AnnotatedImage]:
    coco = table_files.read_json(tree, path)
    images, categories = _by_id(coco["images"], "images"), _by_id(coco["categories"], "categories")
    objects: dict[str, list[Drawn]] = {image: [] for image in images}
    for entry in coco["annotations"]:
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if entry["category_id"] is None and image in images:
            objects[image].append(annotated_images.drawn(None, _corners(entry)))
            continue
        if image not in images or category not in categories:
            unknown = f"image {image}" if image not in images else f"category {category}"
            raise ValueError(f"an annotation is for the {unknown}, which it doesn't list")
        drawn = annotated_images.drawn(categories[category]["name"], _corners(entry))
        objects[image].append(Crowd(*drawn) if int(entry.get("iscrowd") or 0) else drawn)
    for image, entry in images.items():
        size = annotated_images.size_of(entry.get("width"), entry.get("height"))
        yield AnnotatedImage(entry.get("file_name") or entry["coco_url"], objects[image], size)


def _corners(entry: dict[str, Any]) -> Corners | None:
    box = [float(number) for number in entry.get("bbox") or () if number is not None]
    if len(box) not in (0, 4):
        raise ValueError(f"the bbox {box} isn't four numbers")
    if not any(box[2:]) and isinstance(polygons := entry.get("segmentation"), list):
        parts = (part if isinstance(part, list) else [part] for part in polygons)
        if flat := [number for part in parts for number in part if number is not None]:
            return around(zip(flat[::2], flat[1::2], strict=True))
    if not box:
        return None
    # CVAT and Datumaro write the box before it is turned about its centre.
    attributes = entry.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return turned(from_corner(*box), float(degrees or entry.get("rotation") or 0))
