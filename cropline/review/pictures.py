"""The pictures that the review page may show. They are asked for by digest, and never by path."""

import pyarrow.compute as pc

from components.core import digests
from components.core.artifacts.manifest import CORRECTED, LABEL_CONFLICT, Manifest
from components.core.artifacts.source_record import SourceRecord
from components.core.errors import UnusableFileError
from components.core.images.geometry import Box
from components.core.images.picture import Picture
from components.core.images.rendering import Rendering
from components.core.recipe.data import Data, Limits
from components.core.report.pictures import thumbnail_jpeg
from components.core.storage import files, records
from components.core.storage.store import MISSING
from components.example_gen.folder.tree import read_file
from components.example_gen.source import locate

_SMALL, _LARGE = 240, 900


class Pictures:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.bit_depth: int | None = None
        self.rendering = Rendering(canvas="auto", profiles="strong")  # Until a data set says.
        self.files: dict[str, str] = {}  # By digest, the path of each that has no stored record.
        self.unreadable: list[str] = []  # A sentence on each file that the review has to pass over.
        self._records: dict[str, tuple[str, int]] = {}
        self._stored = records.RecordSeeker()

    def add_examples(self, folder: str, manifest: Manifest, data: Data) -> None:
        table, self.bit_depth = manifest.table, manifest.overview.bit_depth
        self.rendering = manifest.overview.rendering
        stored = table.filter(pc.field("shard").is_valid()).select(["digest", "shard", "position"])
        for digest, shard, position in zip(*stored.to_pydict().values(), strict=True):
            self._records[digest] = files.join(folder, shard), position
        root = locate(data)[0].root
        aside = table.filter(pc.field("shard").is_null())
        for row in aside.select(["path", "digest", "cause", "repairs"]).to_pylist():
            if row["cause"] == LABEL_CONFLICT or CORRECTED in row["repairs"]:
                self.files[row["digest"]] = files.join(root, row["path"])

    def __contains__(self, digest: str) -> bool:
        return digest in self._records or digest in self.files

    def read_file(self, path: str) -> bytes:
        return read_file(path, (files.info(path) or MISSING).size, self.limits, "image_bytes")

    def read_unchanged(self, path: str, digest: str) -> bytes:
        if digests.of_bytes(data := self.read_file(path)) != digest:
            raise UnusableFileError("has changed since the review began")
        return data

    def image(self, digest: str) -> bytes:
        """Returns an image in a form that the exported model decodes."""
        if digest not in self._records:
            original = self.read_unchanged(self.files[digest], digest)
            picture = Picture(original, self.limits.pixels, self.bit_depth, self.rendering)
            return picture.as_servable()
        return SourceRecord.parse(self._stored.at(*self._records[digest])).image

    def jpeg(self, digest: str, box: Box, is_large: bool) -> bytes:
        """Returns the box's crop or, in the large view, the whole photo with the box drawn in."""
        if is_large:
            return thumbnail_jpeg(self.image(digest), marked=[box] * bool(box.text), side=_LARGE)
        return thumbnail_jpeg(self.image(digest), box, side=_SMALL)
