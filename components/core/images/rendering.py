"""How a file's values become a picture, where the file leaves that open."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

Range = tuple[float, float]  # The values that become black and white.


class Rendering(BaseModel):
    """ExampleGen settles it for a data set as a whole, and the model keeps it.

    The defaults are right for a stored record, and for a model whose card has no rendering.
    """

    model_config = ConfigDict(frozen=True)

    # What lies under transparent pixels. `auto` is white, or black where white would hide them.
    canvas: Literal["white", "black", "auto"] = "white"
    # Which RGB and grey colour profiles are applied. `strong` ones are such as linear light.
    profiles: Literal["none", "strong", "all"] = "none"
    bands: tuple[int, ...] = ()  # One or three, from 1, of a file that has more than a picture.
    deep_range: Range | None = None  # For unsigned 16-bit values, in place of a bit depth.
    float_range: Range | None = None  # For floats, signed and 32-bit values, and DICOM.
    windows: bool = True  # Whether a DICOM file's own window outranks `float_range`.


PLAIN = Rendering()


class Note(StrEnum):
    """What decoding did to an image, as the audit counts it among the repairs."""

    FRAMES = "animations read by their first frame"
    DROPPED = "images with bands or pages that aren't used"
    BANDS = "images read by data.bands"
    ODD_ALPHA = "images whose alpha is taken for transparency, though it looks like a band"
    DEEP_ALPHA = "16-bit images with alpha that are nearly black"
    ON_BLACK = "transparent images laid over black"
    PROFILE = "images converted to sRGB by their colour profile"
    MILD_PROFILE = "images kept in a colour profile that is near sRGB"
    WINDOW = "DICOM images shown through their window"
    FLOAT_RANGE = "images of floats, signed values or DICOM, scaled by one range"
    DEEP_RANGE = "16-bit images scaled by one range"
    FLATTENED = "images that scaling leaves nearly blank"


# An image with one of these would be another picture under the plain rendering.
RENDERED = frozenset({Note.BANDS, Note.ON_BLACK, Note.PROFILE, Note.FLOAT_RANGE, Note.DEEP_RANGE})
