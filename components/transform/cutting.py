"""Cuts the examples out of one source image, and shrinks and encodes them."""

import io
from collections.abc import Iterator, Sequence

from PIL import Image

from components.images.geometry import Box, capped
from components.images.picture import Picture

_JPEG_LONGEST_SIDE = 65_500


def cut(
    data: bytes, boxes: Sequence[Box], short_side: int | None
) -> Iterator[tuple[Image.Image, bytes]]:
    """Each box's picture, and a JPEG of it that TensorFlow can decode in part."""
    source = Picture(data, max_pixels=None)
    windows = [box.pixels(*source.size) for box in boxes]
    sizes = [
        _stored_size(right - left, bottom - top, short_side) for left, top, right, bottom in windows
    ]
    needed = max(size[0] / (w[2] - w[0]) for size, w in zip(sizes, windows, strict=True))
    picture, scale = source.decode(needed)
    for window, size in zip(windows, sizes, strict=True):
        if size == source.size:
            # A progressive JPEG decodes several times slower, and would in every epoch.
            kept = source.is_plain_jpeg and source.orientation == 1 and not source.is_progressive
            yield picture, data if kept else _encode(picture, shrunk=False)
        elif size == (window[2] - window[0], window[3] - window[1]) and scale == 1:
            part = picture.crop(window)
            yield part, _encode(part, shrunk=False)
        else:
            part = _shrink(picture, [edge * scale for edge in window], size)
            yield part, _encode(part, shrunk=True)


def _stored_size(width: int, height: int, short_side: int | None) -> tuple[int, int]:
    width, height = capped(width, height, short_side)
    return min(width, _JPEG_LONGEST_SIDE), min(height, _JPEG_LONGEST_SIDE)


def _shrink(picture: Image.Image, window: list[float], size: tuple[int, int]) -> Image.Image:
    """Antialiased bilinear, as in the exported model."""
    left, top, right, bottom = window
    return picture.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))


def _encode(picture: Image.Image, shrunk: bool) -> bytes:
    # A picture that wasn't shrunk is often enlarged for the model, and its artefacts with it.
    quality, subsampling = (90, "4:2:0") if shrunk else (95, "4:4:4")
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality, subsampling=subsampling, comment=b"")
    return buffer.getvalue()
