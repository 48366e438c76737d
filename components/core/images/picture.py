"""Decodes an image file to the upright RGB picture that a viewer shows."""

import io
import re
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from components.core import limits
from components.core.errors import UnusableFileError
from components.core.images import colour, depth, dicom, layers, opening
from components.core.images.geometry import UPRIGHT
from components.core.images.rendering import PLAIN, Note, Range, Rendering
from components.core.recipe.data import Limits

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .jif .jfi .pjpeg .mpo .png .apng .gif .bmp .dib .webp .tif .tiff .avif "
    ".avifs .jp2 .j2k .j2c .jpc .jpf .jpx .ppm .pgm .pbm .pnm .pfm .heic .heif .hif .tga .pcx .qoi "
    ".sgi .ras .dds .dcm .dicom .ima".split()
)
MAX_PIXELS = Limits().pixels
RGBA_BANDS = 4
_DARK = 64  # The level of white, where 14 of 16 bits are filled.
_FLAT = 8  # Levels between the darkest and the brightest pixel, below which nothing shows.

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avif|hei[cx])", re.DOTALL
)


class Picture:
    """An image file, recognised by its content. Only its header is read until `decode`.

    `bit_depth` is how many bits a 16-bit image uses. It has no effect on any other image.
    """

    def __init__(
        self,
        data: bytes,
        max_pixels: int | None = MAX_PIXELS,
        bit_depth: int | None = None,
        rendering: Rendering = PLAIN,
    ) -> None:
        self.data, self._bit_depth, self._rendering = data, bit_depth, rendering
        self.notes: set[Note] = set()  # Complete once it is decoded.
        self.profile: str | None = None  # The digest of one that isn't sRGB. The same goes here.
        with opening.explained(data):
            self._image, self._layers = image, stack = opening.opened(data, rendering)
        self.bands = stack.samples * stack.pages if stack else 0  # 0 for a plain picture.
        self.format = "DICOM" if isinstance(stack, dicom.Scan) else "TIFF"
        self._chosen = self._chosen_bands()
        self.mode, self.orientation = "", 1
        if self._chosen and isinstance(stack, layers.Tiff):
            self._image = image = None
            self.orientation = int(stack.orientation) if stack.orientation in UPRIGHT else 1
        if image:
            self.format = "JPEG" if image.format == "MPO" else str(image.format)
            self.mode, self.orientation = image.mode, opening.orientation(image)
        self._is_deep = bool(image and depth.is_deep(image))
        width, height = image.size if image else stack.size if stack else (0, 0)
        # A page of many bands takes the memory of several pictures.
        weight = max(stack.samples // 4, 1) if stack else 1
        if max_pixels is not None and width * height * weight > max_pixels:
            each = f" of {self.bands} bands" * (weight > 1)
            raise UnusableFileError(
                f"has {width:,} x {height:,} pixels{each}, past data.limits.pixels ({max_pixels:,})"
            )
        if max(width, height) > limits.IMAGE_SIDE:
            raise UnusableFileError(
                f"has {width:,} x {height:,} pixels, and a side may have {limits.IMAGE_SIDE:,}"
            )
        self.size = (height, width) if UPRIGHT[self.orientation][0] else (width, height)

    def _chosen_bands(self) -> tuple[int, ...]:
        """Returns the bands that make the picture, or none where Pillow shows it."""
        stack, image = self._layers, self._image
        if stack is None:
            return ()
        is_picture = stack.pages == 1 and stack.samples in (1, 3)
        is_rgb = stack.samples == 3 and self.format == "DICOM"
        # Three bands of a TIFF that Pillow doesn't read may be in any order.
        has_choice = not is_picture or (stack.samples == 3 and not image and not is_rgb)
        if self._rendering.bands and has_choice:
            self.notes.add(Note.BANDS)
            # Of a palette, of inks, or of one bit, only the first page is read.
            lacks_bands = isinstance(stack, layers.Tiff) and not stack.has_bands
            return () if lacks_bands else self._rendering.bands
        if stack.pages > 1:
            self.notes.add(Note.DROPPED)
        return () if image else (1, 2, 3) if stack.samples >= 3 else (1,)

    @cached_property
    def _profile(self) -> colour.Profile | None:
        """The colour profile to apply."""
        image, wanted = self._image, self._rendering.profiles
        icc = image.info.get("icc_profile") if image and not self._chosen else None
        if not image or not isinstance(icc, bytes) or (wanted == "none" and self.mode != "CMYK"):
            return None
        is_measure = self.mode.startswith(("I", "F"))
        profile = None if is_measure else colour.profile_of(icc, colour.base_mode(image))
        if profile is None or self.mode == "CMYK":
            return profile
        self.profile = profile.digest
        is_applied = wanted == "all" or profile.is_strong
        self.notes.add(Note.PROFILE if is_applied else Note.MILD_PROFILE)
        return profile if is_applied else None

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether this is a whole grey or RGB JPEG, which TensorFlow decodes as Pillow does."""
        return self.format == "JPEG" and self.is_servable and self.data[-2:] == b"\xff\xd9"

    @property
    def is_servable(self) -> bool:
        """Whether the exported model decodes these bytes to the same picture as `decode`."""
        if self._chosen or self._profile:
            return False
        if self.format == "JPEG":
            return self.mode in ("RGB", "L")
        # A record that lies over black must show that to any reader.
        is_upright_png = self.format == "PNG" and self.orientation == 1
        return is_upright_png and not self._range and not self._lies_over_black

    @property
    def is_stack(self) -> bool:
        """Whether it has many bands or frames, and no first picture that a viewer would show."""
        return self._image is None and self.bands > RGBA_BANDS

    @property
    def is_progressive(self) -> bool:
        return bool(self._image and "progressive" in self._image.info)

    @cached_property
    def _values(self) -> NDArray[Any] | None:
        """The values of an image that isn't simply what Pillow shows."""
        image, stack = self._image, self._layers
        with opening.explained(self.data):
            if stack and self._chosen:
                values = layers.chosen(stack, self._chosen)
                return values[..., 0] if len(self._chosen) == 1 else values
            if image and (self._is_deep or self.mode == "F"):
                image.load()
                return depth.samples(image, self.data)
        return None

    @property
    def _is_measured(self) -> bool:
        """Whether the type of its values doesn't say which is white."""
        if isinstance(self._layers, dicom.Scan):
            return self._layers.is_measured
        if isinstance(self._layers, layers.Tiff):
            return self._layers.dtype.name not in ("bool", "uint8", "uint16")
        return self.mode == "F"

    @property
    def peak(self) -> int | None:
        """The largest value of a 16-bit image, and None for any other."""
        values = None if self._is_measured else self._values
        return None if values is None or values.dtype == np.uint8 else int(values.max())

    @cached_property
    def extent(self) -> Range | None:
        """The span of its values, if they aren't 8-bit levels."""
        if self._values is None or self._values.dtype == np.uint8:
            return None
        stack = self._layers
        return depth.extent(self._values, stack.no_data if isinstance(stack, layers.Tiff) else None)

    @property
    def _range(self) -> Range | None:
        """The values that become black and white, where the data set or the model settles that."""
        rendering = self._rendering
        if self._is_measured and rendering.float_range:
            self.notes.add(Note.FLOAT_RANGE)
            return rendering.float_range
        if not self._is_deep and self.peak is None:
            return None
        if rendering.deep_range:
            self.notes.add(Note.DEEP_RANGE)
            return rendering.deep_range
        return (0, (1 << self._bit_depth) - 1) if self._bit_depth else None

    def decode(self, scale: float = 1.0) -> tuple[Image.Image, float]:
        """Returns the picture and its scale. A JPEG is decoded smaller if `scale` allows."""
        image = self._image
        reduction = 1
        with opening.explained(self.data):
            if image and not self._chosen:
                reduction = opening.load(image, self.data, scale if self.format == "JPEG" else 1)
            picture = self._in_colour(self._rgba or self._in_levels())
            self._note_losses(picture)
        swap, mirror_x, mirror_y = UPRIGHT[self.orientation]
        for wanted, turn in (
            (swap, Image.Transpose.TRANSPOSE),
            (mirror_x, Image.Transpose.FLIP_LEFT_RIGHT),
            (mirror_y, Image.Transpose.FLIP_TOP_BOTTOM),
        ):
            picture = picture.transpose(turn) if wanted else picture
        return picture, 1 / reduction

    def _in_levels(self) -> Image.Image:
        span = self._range
        if self._image and not self._chosen and not span:
            return opening.in_8_bits(self._image, self.data)
        values = np.asarray(self._values)
        if values.dtype != np.uint8:
            own = (self.extent or (0, 1)) if self._is_measured else (0, (1 << depth.FULL) - 1)
            values = depth.levels(values, *span or own)
        if isinstance(scan := self._layers, dicom.Scan):
            self.notes |= {Note.WINDOW} if scan.is_windowed else set()
            values = 255 - values if scan.is_inverted else values
        return Image.fromarray(values)

    @cached_property
    def _rgba(self) -> Image.Image | None:
        """The image with its alpha, if it has transparency."""
        if self._chosen or not self._image or not self._image.has_transparency_data:
            return None
        with opening.explained(self.data):
            opening.load(self._image, self.data, scale=1)
            return opening.in_8_bits(self._image, self.data).convert("RGBA")

    @cached_property
    def _lies_over_black(self) -> bool:
        canvas = self._rendering.canvas
        if canvas == "white" or self._rgba is None:
            return False
        return canvas == "black" or colour.vanishes_on_white(self._rgba)

    def _in_colour(self, image: Image.Image) -> Image.Image:
        if self._profile and self._image:
            image = self._profile.to_srgb.apply(image.convert(colour.base_mode(self._image)))
            if self._rgba:
                image.putalpha(self._rgba.getchannel("A"))
        if self._rgba:
            ground = Image.new("RGBA", image.size, "black" if self._lies_over_black else "white")
            image = Image.alpha_composite(ground, image)
        return image if image.mode == "RGB" else image.convert("RGB")

    def _note_losses(self, picture: Image.Image) -> None:
        """Notes what the file has, and the picture lacks."""
        stack, image = self._layers, self._image
        if self.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
            self.notes.add(Note.FRAMES)
        if self._lies_over_black:
            self.notes.add(Note.ON_BLACK)
        if stack and self._rgba and colour.alpha_looks_like_a_band(self._rgba):
            self.notes.add(Note.ODD_ALPHA)
        elif stack and self._rgba and stack.is_deep and np.asarray(picture).max() < _DARK:
            self.notes.add(Note.DEEP_ALPHA)
        is_partial = stack and stack.samples > len(self._chosen) > 0 and not self._rendering.bands
        # A band of one value, such as an opaque alpha, shows nothing.
        if stack and is_partial and np.ptp(stack.page(0)[..., len(self._chosen) :], (0, 1)).any():
            self.notes.add(Note.DROPPED)
        has_detail = self.extent and self.extent[0] < self.extent[1]
        if (has_detail or Note.WINDOW in self.notes) and np.ptp(np.asarray(picture)) < _FLAT:
            self.notes.add(Note.FLATTENED)

    def as_png(self) -> bytes:
        return self._encoded("PNG", compress_level=1)

    def as_servable(self) -> bytes:
        """Returns bytes that the exported model decodes rightly. A damaged file raises an error."""
        if self.is_servable:
            self.decode(scale=0)
            return self.data
        # A PNG of a photo would be ten times as large, and as slow to write.
        is_photo = self.format == "JPEG" and self.mode != "CMYK"
        return self._encoded("JPEG", quality=97, subsampling="4:4:4") if is_photo else self.as_png()

    def _encoded(self, kind: str, **options: Any) -> bytes:
        self.decode()[0].save(buffer := io.BytesIO(), kind, icc_profile=None, **options)
        return buffer.getvalue()


def has_signature(head: bytes) -> bool:
    """Says whether a file that starts with these 132 bytes is an image in a usual format."""
    return bool(_SIGNATURE.match(head)) or dicom.has_signature(head)
