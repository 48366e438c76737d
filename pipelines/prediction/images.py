"""Image files, folders of them, and their box annotations."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError, UnusableFileError, count, some
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.inference.held_out import Example
from components.core.progress import log
from components.core.recipe.data import Limits
from components.core.storage import files, text
from components.core.storage.store import MISSING
from components.example_gen import annotations
from components.example_gen.checking import read_file
from components.example_gen.sources.tree import Tree, is_image, key
from pipelines.prediction import Input, Request

# Where VOC and ILSVRC keep the images of `Annotations/`.
_IMAGE_FOLDERS = ("JPEGImages", "Data", "images")


class ImageReader:
    def __init__(self, card: ModelCard, request: Request) -> None:
        self._limits = request.recipe.data.limits if request.recipe else Limits()
        self._frame = request.recipe.data.box_frame if request.recipe else "auto"
        self._names: dict[str, dict[str, list[str]]] = {}
        given = _annotations(request.boxes) if request.boxes else {}
        self._pairs: list[tuple[str, str | None]] = []
        for path in request.paths:
            if path.lower().endswith(".xml") and files.info(path):
                self._pairs.append((self._image_of(path), path))
                continue
            for image in _images(path):
                xml = _nearest(image, given) if given else None
                xml = xml or (self._xml_of(image) if card.cuts_boxes else None)
                self._pairs.append((image, xml))
        if not self._pairs:
            raise InputError(f"There are no images in {some(request.paths)}.")
        self.size = len(self._pairs)
        bare = sum(xml is None for _, xml in self._pairs)
        if bare and (card.cuts_boxes or given):
            why = "This model learnt from box crops, and there" if card.cuts_boxes else "There"
            log.warning(
                f"{why} are no boxes for {count(bare, 'image')}, so each is taken whole. Give VOC "
                "XML with --boxes."
            )

    def _beside(self, folder: str, path: str) -> list[str]:
        """The files of a folder that have the stem of `path`."""
        if folder not in self._names:
            self._names[folder] = defaultdict(list)
            for name in files.names(folder):
                self._names[folder][key(name)].append(files.join(folder, name))
        return self._names[folder].get(key(posixpath.basename(path)), [])

    def _related(self, path: str, these: tuple[str, ...], those: tuple[str, ...]) -> Iterator[str]:
        folder = posixpath.dirname(files.absolute(path))
        yield from self._beside(folder, path)
        for this in these:
            above, is_in, below = f"{folder}/".rpartition(f"/{this}/")
            for that in those if is_in else ():
                yield from self._beside(f"{above}/{that}/{below}", path)

    def _xml_of(self, image: str) -> str | None:
        related = self._related(image, _IMAGE_FOLDERS, ("Annotations", "annotations"))
        return next((path for path in related if path.lower().endswith(".xml")), None)

    def _image_of(self, xml: str) -> str:
        for path in filter(
            is_image, self._related(xml, ("Annotations", "annotations"), _IMAGE_FOLDERS)
        ):
            return path
        raise InputError(f"{xml} has no image of its name nearby. Give: IMAGE --boxes {xml}")

    def inputs(self) -> Iterator[Input]:
        for done, (path, xml) in enumerate(self._pairs, 1):
            about = {"path": text.storable(path)}
            try:
                data, boxes = self._read(path, xml)
            except UnusableFileError as error:
                yield Input(about, None, str(error), done)
                continue
            for box in boxes:
                corners = {"box": dict(zip(Box._fields[1:], box.corners, strict=True))}
                yield Input(about | corners, Example(data, box, {}, {}), "", done)
            if not boxes:
                yield Input(about, Example(data, whole(""), {}, {}), "", done)

    def _file(self, path: str, limit: str) -> bytes:
        return read_file(path, (files.info(path) or MISSING).size, self._limits, limit)

    def _read(self, path: str, xml: str | None) -> tuple[bytes, list[Box]]:
        picture = Picture(self._file(path, "image_bytes"), self._limits.pixels)
        boxes: list[Box] = []
        if xml:
            try:
                drawn = annotations.parse(self._file(xml, "xml_bytes"), self._limits.boxes)
            except UnusableFileError as error:
                raise UnusableFileError(f"has the annotation {xml}, which {error}") from error
            # With a label of its own, since a box to be classified may have none.
            boxes = annotations.fit(drawn, picture.size, picture.orientation, self._frame, "?")[0]
        if not picture.is_servable:
            return picture.as_png(), boxes
        picture.decode(scale=0)
        return picture.data, boxes


def _images(path: str) -> list[str]:
    if files.is_folder(path):
        return [files.join(path, name) for name in Tree(path).images]
    if not files.info(path):
        raise InputError(f"{path} doesn't exist.")
    return [path]


def _annotations(path: str) -> dict[str, list[str]]:
    """By stem. A single file stands under "", and goes with any image."""
    if files.info(path):
        return {"": [path]}
    by_stem = defaultdict(list)
    for name in Tree(path).xml.values():
        by_stem[key(posixpath.basename(name))].append(files.join(path, name))
    if not by_stem:
        raise InputError(f"--boxes {path} is no XML file, and no folder of them.")
    return by_stem


def _nearest(image: str, given: dict[str, list[str]]) -> str | None:
    """Of several with the image's stem, the one whose path ends most like the image's."""

    def likeness(xml: str) -> int:
        ends = [key(path).split("/")[::-1] for path in (image, xml)]
        return len(posixpath.commonprefix(ends))

    return max(
        given.get("") or given.get(key(posixpath.basename(image)), []), key=likeness, default=None
    )
