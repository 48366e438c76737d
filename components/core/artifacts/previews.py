"""Keeps a large JPEG as ExampleGen decoded it, at an eighth, so that Transform needn't decode it.

A preview has exactly the pixels that decoding would give, so a missing one only costs time. An
Examples artifact has those of the images that it was the first to read.
"""

from PIL import Image

from components.core.images.picture import Picture
from components.core.storage import files, records

SCALE = 1 / 8
_SMALLEST_SIDE = 256  # The stored side at the default image size.
_MOST_OF_THE_FILE = 1 / 3


def _is_worth_keeping(source: Picture) -> bool:
    width, height = (side * SCALE for side in source.size)
    is_small = 3 * width * height <= _MOST_OF_THE_FILE * len(source.data)
    return source.is_plain_jpeg and is_small and min(width, height) >= _SMALLEST_SIDE


def _path(examples: str, digest: str, source: Picture) -> str:
    # A record whose colours were converted has its file's digest, but not its size.
    return files.join(examples, "previews", f"{digest}-{len(source.data)}.tfrecord")


def save(examples: str, digest: str, source: Picture, preview: Image.Image) -> None:
    if _is_worth_keeping(source):
        record = records.serialize({"size": preview.size, "rgb": [preview.tobytes()]})
        records.write(_path(examples, digest, source), [record])


def decode(examples: str, digest: str, source: Picture, scale: float) -> tuple[Image.Image, float]:
    """Returns what `source.decode(scale)` does, from its preview if that is large enough."""
    if scale <= SCALE and _is_worth_keeping(source):
        for record in records.RecordCopier().at(records.Place(_path(examples, digest, source), 0)):
            stored = records.parse(record)
            return Image.frombytes("RGB", tuple(stored["size"]), stored["rgb"][0]), SCALE
    return source.decode(scale)
