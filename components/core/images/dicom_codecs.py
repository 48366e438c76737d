"""A plugin of pydicom's, for the lossless and 12-bit JPEG that scanners write and Pillow lacks."""

from typing import Any

import imagecodecs
from pydicom import pixels, uid

_DECODERS = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode(frame: bytes, runner: Any) -> bytes:
    if runner.samples_per_pixel > 1:  # Its colour space and its order of planes would be a guess.
        raise ValueError("it reads only grey images")
    values = _DECODERS[runner.transfer_syntax](frame)
    return bytes(values.astype(f"<u{runner.bits_allocated // 8}").tobytes())


for _syntax in _DECODERS:
    pixels.get_decoder(_syntax).add_plugin("imagecodecs", (__name__, "decode"))
