"""The signatures of a model of images."""

import keras
import tensorflow as tf

from components.core.artifacts import source_record
from components.core.artifacts.card import ModelCard
from components.core.images import tensors
from components.core.models.decoding import decode
from components.core.models.saved_model import Prediction, prediction

_WHOLE = (0.0, 0.0, 1.0, 1.0)


def views(image_bytes: tf.Tensor, boxes: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """Returns the model's input for each box. An image with several boxes is decoded once."""
    spec = tf.TensorSpec([*card.image.size, 3], tf.uint8)
    distinct, which = tf.unique(image_bytes)

    def one_image(n: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        picture = decode(distinct[n], card.bit_depth)
        places = tf.cast(tf.where(which == n)[:, 0], tf.int32)

        def view(corners: tf.Tensor) -> tf.Tensor:
            return tensors.evaluation_view(
                tensors.as_stored(picture, corners, card.short_side), card.image
            )

        return n + 1, done.scatter(
            places, tf.map_fn(view, tf.gather(boxes, places), fn_output_signature=spec)
        )

    empty = tf.TensorArray(tf.uint8, tf.size(image_bytes), element_shape=spec.shape)
    return tf.while_loop(lambda n, _: n < tf.size(distinct), one_image, (0, empty))[1].stack()


def signatures(model: keras.Model, card: ModelCard) -> dict[str, object]:
    strings = tf.TensorSpec([None], tf.string, "image_bytes")

    # One graph of the network, which all signatures call.
    from_pixels = tf.function(
        lambda pixels: prediction(model(pixels, training=False), card.heads),
        input_signature=[tf.TensorSpec([None, *card.image.size, 3], tf.float32, "pixels")],
    )

    def classify(image_bytes: tf.Tensor, boxes: tf.Tensor) -> Prediction:
        return dict(from_pixels(tf.cast(views(image_bytes, boxes, card), tf.float32)))

    with_boxes = tf.function(
        classify, input_signature=[strings, tf.TensorSpec([None, 4], tf.float32, "boxes")]
    )

    def whole_images(image_bytes: tf.Tensor) -> Prediction:
        return dict(with_boxes(image_bytes, tf.tile([_WHOLE], [tf.size(image_bytes), 1])))

    def from_examples(examples: tf.Tensor) -> Prediction:
        wanted = {key: tf.io.RaggedFeature(tf.float32) for key in source_record.BOX_CORNERS}
        parsed = tf.io.parse_example(
            examples, {source_record.IMAGE: tf.io.FixedLenFeature([], tf.string), **wanted}
        )
        if not card.cuts_boxes:
            return whole_images(parsed[source_record.IMAGE])
        first_box = [
            parsed[key].to_tensor(default, shape=[None, 1])
            for key, default in zip(wanted, _WHOLE, strict=True)
        ]
        return dict(with_boxes(parsed[source_record.IMAGE], tf.concat(first_box, axis=1)))

    return {
        "serving_default": tf.function(whole_images, input_signature=[strings]),
        "boxes": with_boxes,
        "pixels": from_pixels,
        "examples": tf.function(
            from_examples, input_signature=[tf.TensorSpec([None], tf.string, "examples")]
        ),
    }
