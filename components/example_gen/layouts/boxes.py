"""Finds the boxes of images that are to be classified, in any layout that has boxes."""

import posixpath
from collections.abc import Iterable

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.storage import files
from components.core.storage.store import MISSING
from components.example_gen.folder.tree import Tree
from components.example_gen.item import Annotation
from components.example_gen.layouts import BOX_FILES, LAYOUTS, annotated_images
from components.example_gen.listing import Listing


class UnclearBoxesError(InputError):
    """A file has boxes for the images, and their numbers can be read in two ways."""


def in_files(paths: Iterable[str], images: list[str], data: Data) -> dict[str, Annotation] | None:
    """Returns what these files say of these images, or None if none is in a layout with boxes."""
    absolute = {files.absolute(path): path for path in images}
    documents = list(map(files.absolute, paths))
    parts = [path.split("/")[:-1] for path in (*absolute, *documents)]
    root = "/".join(posixpath.commonprefix(parts))
    listed = {
        path[len(root) + 1 :]: files.info(path) or MISSING for path in [*absolute, *documents]
    }
    tree = Tree(root or "/", data.limits, dict(sorted(listed.items())))
    # The recipe's columns are those of its own data, which these files needn't have.
    columns = data.columns.box or data.known_boxes.columns
    known = data.known_boxes.model_copy(update={"columns": columns})
    by_image: dict[str, Annotation] | None = None
    for document in documents:
        labels = document[len(root) + 1 :]
        own = Data(path=tree.root, labels=labels, limits=data.limits, bbox=data.bbox)
        own = own.model_copy(update={"format": annotated_images.ANY_LABEL, "known_boxes": known})
        layout = next((LAYOUTS[name] for name in BOX_FILES if LAYOUTS[name].fits(tree, own)), None)
        if layout is None:
            continue
        by_image = by_image or {}
        listing = layout.read(tree, own)
        for item in listing.items:
            if item.listed_annotation and (image := absolute.get(tree.full(item.path))):
                _refuse_unclear(document, listing)
                by_image.setdefault(image, item.listed_annotation)
    return by_image


def _refuse_unclear(document: str, listing: Listing) -> None:
    for question in listing.questions:
        if "data.bbox" in question.answers[0]:
            raise UnclearBoxesError(
                f"{document} can be read in two ways. {question.message}",
                "Give the box four columns, named left, top, w, h or xmin, ymin, xmax, ymax. Or "
                "set data.bbox: in the --recipe of `predict`, or with the --set of `evaluate`.",
            )
