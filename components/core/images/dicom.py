"""Reads a DICOM image as a viewer does: rescaled, through its window, and perhaps inverted."""

import io
import logging
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from components.core.errors import UnusableFileError
from components.core.images.depth import levels
from components.core.images.layers import Layers

# Few scanners keep to the standard in every tag, and pydicom says so for each file.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def has_signature(head: bytes) -> bool:
    return head[128:132] == b"DICM"


class Scan(Layers):
    """Its frames are its pages. With `windows`, a frame that has a window comes as 8-bit levels."""

    def __init__(self, data: bytes, windows: bool) -> None:
        import pydicom  # Only here, since each worker would pay for it.

        logging.getLogger("pydicom").setLevel(logging.CRITICAL)
        self._tags = tags = pydicom.dcmread(io.BytesIO(data))
        if not any(f"{kind}PixelData" in tags for kind in ("", "Float", "DoubleFloat")):
            raise UnusableFileError("is a DICOM file with no image in it")
        self.size = int(tags.Columns), int(tags.Rows)
        self.pages = int(tags.get("NumberOfFrames") or 1)
        self._colours = tags.PhotometricInterpretation
        self.samples = 3 if self._colours == "PALETTE COLOR" else int(tags.SamplesPerPixel)
        self.is_inverted = self._colours == "MONOCHROME1"
        self._take_groups_of(0)
        has_window = _first(tags.get("WindowWidth")) >= 1 and tags.get("WindowCenter") is not None
        has_table = bool(tags.get("VOILUTSequence"))
        self.is_windowed = windows and self.samples == 1 and (has_window or has_table)
        # Whether its values have no scale of their own, so that the data set's range gives one.
        self.is_measured = self.samples == 1 and not self.is_windowed and not self._is_plain()

    def _is_plain(self) -> bool:
        tags = self._tags
        is_rescaled = _first(tags.get("RescaleIntercept")) or tags.get("RescaleSlope", 1) != 1
        is_byte = tags.get("BitsStored") == tags.BitsAllocated == 8 and not tags.PixelRepresentation
        return is_byte and not is_rescaled and "ModalityLUTSequence" not in tags

    def _take_groups_of(self, frame: int) -> None:
        """An enhanced file keeps its rescaling and window in groups, where pydicom doesn't look."""
        tags = self._tags
        shared = tags.get("SharedFunctionalGroupsSequence") or []
        for group in (*shared, *(tags.get("PerFrameFunctionalGroupsSequence") or [])[frame:][:1]):
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for values in group.get(name) or []:
                    tags.update(values)

    def page(self, number: int) -> NDArray[Any]:
        from pydicom import pixels

        from components.core.images import dicom_codecs  # noqa: F401  (It registers itself.)

        tags = self._tags
        self._take_groups_of(number)
        try:
            stored = pixels.pixel_array(tags, index=number)
        except RuntimeError as error:
            raise UnusableFileError(
                f"is DICOM in {tags.file_meta.TransferSyntaxUID.name}, which can't be decoded: "
                + " ".join(str(error).split())
            ) from error
        if self._colours == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored, tags)[..., :3]
            return levels(colours, 0, np.iinfo(colours.dtype).max)
        if self.samples > 1:
            return levels(stored, 0, (1 << tags.BitsStored) - 1)
        values = pixels.apply_modality_lut(stored, tags)
        if self.is_windowed:
            values = self._through_window(values)
        elif self.is_measured:  # Padding lies around a scanner's round field of view.
            is_padding = stored == tags.get("PixelPaddingValue")
            values = np.where(is_padding, np.nan, values).astype(np.float32)
        return np.atleast_3d(values)

    def _through_window(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        from pydicom import pixels

        if tables := self._tags.get("VOILUTSequence"):
            shown = pixels.apply_voi(np.rint(values).astype(np.int64), self._tags)
            return levels(shown, 0, (1 << tables[0].LUTDescriptor[2]) - 1)
        # pydicom's result spans all that the file could store, whose ends these two reveal.
        black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), self._tags)
        return levels(pixels.apply_windowing(values, self._tags), black, white)


def _first(numbers: Any) -> float:
    """Returns the first value of a tag that may have none, one or several."""
    return float(np.ravel(numbers)[0]) if numbers else 0.0
