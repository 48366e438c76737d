"""Decodes an image inside the graph to the picture that `images.picture` gives, or refuses it."""

import tensorflow as tf

from components.core.images import colour, tensors
from components.core.images.rendering import PLAIN, Range, Rendering
from components.core.models import exif

_WEBP_ANIMATION, _WEBP_ALPHA = 0x02, 0x10


def decode(
    data: tf.Tensor, bit_depth: int | None = None, rendering: Rendering = PLAIN
) -> tf.Tensor:
    """Returns the first frame of a JPEG, PNG, WebP, BMP or GIF, upright and laid on its canvas.

    `bit_depth` is how many bits an opaque 16-bit PNG uses. No colour profile is applied.
    """
    span = rendering.deep_range or ((0, (1 << bit_depth) - 1) if bit_depth else None)
    starts = tf.strings.substr(data + bytes(2), 0, 2) == [b"\xff\xd8", b"\x89P", b"RI", b"BM"]
    decoders = [
        lambda: (_jpeg(data), exif.block_of_jpeg(data)),
        lambda: (_png(data, span, rendering), exif.after(_png_header(data), b"eXIf")),
        lambda: (_webp(data, rendering), exif.block_of_webp(data)),
        lambda: (_bmp(data), tf.constant(b"")),
        lambda: (_gif(data), tf.constant(b"")),  # TensorFlow refuses any other format there.
    ]
    which = tf.argmax(tf.concat([starts, [True]], axis=0), output_type=tf.int32)
    image, block = tf.switch_case(which, decoders)
    return tf.ensure_shape(exif.upright(image, block), [None, None, 3])


def _unless(is_refused: tf.Tensor, what: str, value: tf.Tensor, form: str = "a PNG") -> tf.Tensor:
    refusal = tf.debugging.Assert(
        ~is_refused, [f"The model can't decode {what}. Send it as {form}."]
    )
    with tf.control_dependencies([refusal]):
        return tf.identity(value)


def on_canvas(images: tf.Tensor, canvas: str) -> tf.Tensor:
    """Lays float RGBA images over white or black, as `Picture` does."""
    colours, alpha = images[..., :3], images[..., 3:] / 255
    ground = 0.0 if canvas == "black" else 255.0
    if canvas == "auto":
        each = {"axis": [-3, -2], "keepdims": True}
        is_pale = tf.reduce_min(colours, axis=-1, keepdims=True) > colour.PALE_LEVEL
        pale = tf.reduce_sum(alpha * tf.cast(is_pale, tf.float32), **each)
        ground *= tf.cast(pale <= colour.PALE_SHARE * tf.reduce_sum(alpha, **each), tf.float32)
    return colours * alpha + ground * (1 - alpha)


def _without_alpha(image: tf.Tensor, rendering: Rendering) -> tf.Tensor:
    if rendering.bands:
        image = _unless(tf.size(image) > 0, "alpha as a band", image, "an RGB PNG of its bands")
    return tensors.as_uint8(on_canvas(tf.cast(image, tf.float32), rendering.canvas))


def _jpeg(data: tf.Tensor) -> tf.Tensor:
    is_profiled_cmyk = tf.cond(
        tf.io.extract_jpeg_shape(data)[2] == 4,
        lambda: exif.after(data, b"ICC_PROFILE\0") != b"",
        lambda: tf.constant(False),
    )
    data = _unless(is_profiled_cmyk, "a CMYK JPEG with a colour profile", data)
    return tf.io.decode_jpeg(data, 3, dct_method=tensors.DCT)


def _png_header(data: tf.Tensor) -> tf.Tensor:
    return tf.strings.split(data, b"IDAT", maxsplit=1)[0]


def _png(data: tf.Tensor, span: Range | None, rendering: Rendering) -> tf.Tensor:
    header = _png_header(data)
    byte = exif.byte_reader(header)

    def opaque() -> tf.Tensor:
        if span is None:
            return tf.io.decode_png(data, 3)
        return tf.cond(
            byte(24) == 16, lambda: _deep_png(data, span), lambda: tf.io.decode_png(data, 3)
        )

    # Only a PNG that has alpha: to one of under 8 bits, TensorFlow would add a faint one.
    has_alpha = tf.reduce_any(byte(25) == [4, 6]) | (exif.after(header, b"tRNS") != b"")
    return tf.cond(has_alpha, lambda: _without_alpha(tf.io.decode_png(data, 4), rendering), opaque)


def _deep_png(data: tf.Tensor, span: Range) -> tf.Tensor:
    values = tf.cast(tf.io.decode_png(data, 3, tf.uint16), tf.float32)
    return tensors.as_uint8((values - span[0]) * (255 / (span[1] - span[0])))


def _webp(data: tf.Tensor, rendering: Rendering) -> tf.Tensor:
    flags = exif.webp_flags(data)
    # TensorFlow 2.21 writes past its buffer for an animation that isn't marked as having alpha.
    marked = tf.gather([bytes([n | _WEBP_ALPHA]) for n in range(256)], flags)
    data = tf.cond(
        tf.bitwise.bitwise_and(flags, _WEBP_ANIMATION) > 0,
        lambda: tf.strings.substr(data, 0, 20) + marked + tf.strings.substr(data, 21, -1),
        lambda: data,
    )
    # Not `decode_webp`, which would keep an older TensorFlow Serving from loading the model at all.
    frames = tf.io.decode_image(data, 0)
    image = tf.reshape(frames, tf.concat([[-1], tf.shape(frames)[-3:]], axis=0))[0]
    return tf.cond(tf.shape(image)[2] == 4, lambda: _without_alpha(image, rendering), lambda: image)


def _bmp(data: tf.Tensor) -> tf.Tensor:
    """TensorFlow reads neither a palette nor the compression, so both are looked at here."""
    byte = exif.byte_reader(data)
    header_size, bits, compression = byte(14), byte(28), byte(30)
    is_plain = (header_size >= 40) & (compression == 0) & tf.reduce_any(bits == [8, 24, 32])
    data = _unless(~is_plain, "a BMP that is compressed, masked, or of 1, 4 or 16 bits", data)
    image = tf.io.decode_bmp(data, 3)
    palette = byte(14 + header_size + 4 * tf.range(256)[:, tf.newaxis] + [2, 1, 0])
    return tf.cond(
        bits == 8,
        lambda: tf.gather(tf.cast(palette, tf.uint8), tf.cast(image[..., 0], tf.int32)),
        lambda: image,
    )


def _gif(data: tf.Tensor) -> tf.Tensor:
    """TensorFlow paints transparent pixels black, and then nothing tells them from black ones."""
    image = tf.io.decode_image(data, 3, expand_animations=False)
    flags = exif.byte_reader(exif.after(data, b"\x21\xf9\x04"))(0)
    has_black = tf.reduce_any(tf.reduce_max(image, axis=-1) == 0)
    return _unless((flags % 2 == 1) & has_black, "a GIF with transparency", image)
