"""Cuts the examples out of one source image, and shrinks and encodes them."""

import io
from collections.abc import Iterator, Sequence

from PIL import Image

from components.core.artifacts import previews
from components.core.artifacts.source_record import SourceRecord
from components.core.images.geometry import Box, capped
from components.core.images.picture import Picture

_JPEG_LONGEST_SIDE = 65_500
# Below this, JPEG's blocks are large beside the picture, and finer ones cost little to decode.
_SMALL_SIDE = 160


def cut(
    image: SourceRecord, boxes: Sequence[Box], short_side: int | None, examples: str
) -> Iterator[tuple[Image.Image, bytes]]:
    """Yields each box's picture, and a JPEG of it that TensorFlow can decode in part.

    `examples` is ExampleGen's artifact, which may have a preview that spares decoding the image.
    """
    source = Picture(image.image, max_pixels=None)
    windows = [box.pixels(*source.size) for box in boxes]
    sides = [(right - left, bottom - top) for left, top, right, bottom in windows]
    sizes = [_stored_size(*side, short_side) for side in sides]
    needed = max(size[0] / side[0] for size, side in zip(sizes, sides, strict=True))
    picture, scale = previews.decode(examples, image.digest, source, needed)
    # A progressive JPEG decodes several times slower, and would in every epoch.
    reusable = source.is_plain_jpeg and source.orientation == 1 and not source.is_progressive
    for window, size in zip(windows, sizes, strict=True):
        left, top, right, bottom = (edge * scale for edge in window)
        # Antialiased bilinear, as in the exported model. At scale 1 it is a plain crop.
        part = picture.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))
        if size == source.size and reusable:
            yield part, image.image
        else:
            yield part, _encode(part, finely=short_side is None or min(size) < _SMALL_SIDE)


def _stored_size(width: int, height: int, short_side: int | None) -> tuple[int, int]:
    width, height = capped(width, height, short_side)
    return min(width, _JPEG_LONGEST_SIDE), min(height, _JPEG_LONGEST_SIDE)


def _encode(picture: Image.Image, finely: bool) -> bytes:
    quality, subsampling = (95, "4:4:4") if finely else (90, "4:2:0")
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality, subsampling=subsampling, comment=b"")
    return buffer.getvalue()
