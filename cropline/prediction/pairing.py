"""Pairs the images to be classified with their boxes: those of `--boxes`, or those nearby."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.example_gen import yolo_labels
from components.example_gen.folder.tree import Tree, is_image, key, stem_of, suffix_of
from components.example_gen.item import Annotation
from components.example_gen.layouts import boxes, cvat, labelme
from components.example_gen.tables import table_files

# An image's own VOC or YOLO file, or what a file of many images says of it.
Boxes = str | Annotation | None

_IMAGE_FOLDERS = ("JPEGImages", "Data", "images")
_BOX_FOLDERS = ("Annotations", "annotations", "labels")


def is_annotation(path: str) -> bool:
    return suffix_of(path) in (".xml", *table_files.SUFFIXES) and files.info(path) is not None


def _is_for_one_image(path: str) -> bool:
    """Says whether a file is VOC's XML, YOLO's text or LabelMe's JSON."""
    if suffix_of(path) not in (".xml", ".txt", ".json") or not files.info(path):
        return False
    with files.reading(path) as file:
        head = text.decode(file.read(2048))
    if suffix_of(path) == ".json":
        return labelme.is_labelme(head)
    if suffix_of(path) == ".xml":
        return not cvat.is_cvat(head)
    return not head.strip() or yolo_labels.has_objects(head)


class Pairing:
    def __init__(self, data: Data, given: str | None, looks_nearby: bool) -> None:
        self._data, self._given, self._looks_nearby = data, given, looks_nearby
        self._names: dict[str, dict[str, list[str]]] = {}
        self._nearby: dict[str, None] = {}  # Files that may describe the images, in their order.
        # The files of `--boxes` by their stem. A single one stands under "", for any image.
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._documents: list[str] = []
        paths = [given] if given else []
        if given and files.is_folder(given):
            paths = [files.join(given, name) for name in Tree(given).listed]
        for path in filter(is_annotation, paths):
            if _is_for_one_image(path):
                stem = "" if path == given else _stem_key(posixpath.basename(path))
                self._by_stem[stem].append(path)
            else:
                self._documents.append(path)
        if given and not self._by_stem and not self._documents:
            raise InputError(f"--boxes {given} is no annotation file, and no folder of them.")

    def look_in(self, path: str) -> None:
        """Notes the files in a folder of images that may hold their boxes."""
        if self._looks_nearby and files.is_folder(path):
            tree = Tree(path)
            self._nearby |= dict.fromkeys(tree.full(p) for p in tree.documents)

    def of_images(self, images: list[str]) -> list[tuple[str, Boxes]]:
        given = self._in_documents(self._documents, images) if images else {}
        if given is None and not self._by_stem and self._given:
            raise InputError(
                f"--boxes {self._given} holds no boxes in a layout that cropline reads."
            )
        pairs: dict[str, Boxes] = {}
        for image in images:
            pairs[image] = (given or {}).get(image) or self._nearest(image) or self._own_file(image)
        for path in self._nearby if None in pairs.values() else ():
            try:
                nearby = self._in_documents([path], images) or {}
            except boxes.UnclearBoxesError:
                raise
            except InputError:  # Nobody said that this file holds boxes.
                continue
            pairs |= {image: own for image, own in nearby.items() if not pairs[image]}
            if None not in pairs.values():
                break
        return [(image, pairs[image]) for image in images]

    def of_annotation(self, path: str) -> list[tuple[str, Boxes]]:
        """Returns the images that an annotation describes, which must lie near it."""
        advice = f"Give: IMAGE --boxes {path}"
        if _is_for_one_image(path):
            for image in filter(is_image, self._related(path, _BOX_FOLDERS, _IMAGE_FOLDERS)):
                return [(image, path)]
            raise InputError(f"{path} has no image of its name nearby. {advice}")
        folder = posixpath.dirname(path) or "."
        for root in (folder, posixpath.normpath(posixpath.join(folder, ".."))):
            images = [files.join(root, name).removeprefix("./") for name in Tree(root).images]
            if by_image := self._in_documents([path], images):
                return list(by_image.items())
            if posixpath.basename(files.absolute(folder)) not in _BOX_FOLDERS:
                break
        raise InputError(f"{path} has no boxes for any image nearby. {advice}")

    def _in_documents(self, paths: list[str], images: list[str]) -> dict[str, Annotation] | None:
        return boxes.in_files(paths, images, self._data) if paths and images else None

    def _nearest(self, image: str) -> str | None:
        """Of several with the image's stem, returns the one whose path ends most like its own."""

        def likeness(path: str) -> int:
            ends = [posixpath.dirname(own).lower().split("/")[::-1] for own in (image, path)]
            return len(posixpath.commonprefix(ends))

        same = self._by_stem.get("") or self._by_stem.get(key(posixpath.basename(image)), [])
        return max(same, key=likeness, default=None)

    def _own_file(self, image: str) -> str | None:
        related = self._related(image, _IMAGE_FOLDERS, _BOX_FOLDERS) if self._looks_nearby else ()
        return next(filter(_is_for_one_image, sorted(related, key=suffix_of, reverse=True)), None)

    def _related(self, path: str, these: tuple[str, ...], those: tuple[str, ...]) -> Iterator[str]:
        """Yields the files with this one's stem, beside it and in the mirrored folder."""
        folder = posixpath.dirname(files.absolute(path))
        yield from self._beside(folder, path)
        for this in these:
            above, is_in, below = f"{folder}/".rpartition(f"/{this}/")
            for that in those if is_in else ():
                yield from self._beside(f"{above}/{that}/{below}", path)

    def _beside(self, folder: str, path: str) -> list[str]:
        if folder not in self._names:
            self._names[folder] = defaultdict(list)
            for name in files.names(folder):
                self._names[folder][_stem_key(name)].append(files.join(folder, name))
        return self._names[folder].get(_stem_key(posixpath.basename(path)), [])


def _stem_key(name: str) -> str:
    return key(stem_of(name) if suffix_of(name) in (".txt", ".json") else name)
