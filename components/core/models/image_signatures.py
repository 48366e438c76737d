"""The signatures of a model of images."""

import math

import keras
import tensorflow as tf

from components.core.artifacts import source_record
from components.core.artifacts.card import ModelCard
from components.core.images import tensors
from components.core.models.classifier import Classifier
from components.core.models.decoding import decode
from components.core.models.outputs import Outputs, Prediction

_WHOLE = (0.0, 0.0, 1.0, 1.0)


def views(image_bytes: tf.Tensor, boxes: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """Returns the model's input for each box. An image with several boxes is decoded once."""
    spec = tf.TensorSpec([*card.image.size, 3], tf.uint8)
    distinct, which = tf.unique(image_bytes)

    def one_image(n: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        picture = decode(distinct[n], card.bit_depth, card.rendering)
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


def _heat(positions: tf.Tensor, kernel: tf.Tensor, logits: tf.Tensor, is_class: bool) -> tf.Tensor:
    """Returns what each position adds to the highest logit: a class activation map."""
    if positions.shape.rank == 3:  # A transformer's patches are its last tokens.
        side = math.isqrt(positions.shape[1])
        positions = tf.reshape(positions[:, -(side**2) :], [-1, side, side, positions.shape[2]])
    # Where a class token is joined to the mean of the patches, their weights are the last.
    kernel = tf.transpose(kernel[-positions.shape[3] :])
    kernel -= tf.reduce_mean(kernel, axis=0) if is_class else 0.0
    weights = tf.gather(kernel, tf.argmax(logits, axis=1))
    return tf.reduce_sum(positions * weights[:, tf.newaxis, tf.newaxis], axis=3)


def signatures(built: Classifier, card: ModelCard, outputs: Outputs) -> dict[str, object]:
    strings = tf.TensorSpec([None], tf.string, "image_bytes")
    corners = tf.TensorSpec([None, 4], tf.float32, "boxes")
    images = tf.TensorSpec([None, *card.image.size, 3], tf.float32, "pixels")
    inner = {"logits": built.model.output, "embedding": built.features.output}
    inner |= {} if built.positions is None else {"positions": built.positions}
    model, first = keras.Model(built.model.input, inner), card.heads[0]

    def run(pixels: tf.Tensor) -> tuple[Prediction, Prediction]:
        values = model(pixels, training=False)
        reasons = {"embedding": values["embedding"]}
        if "positions" in values:
            logits = values["logits"][first.key] if first.key else values["logits"]
            kernel = tf.convert_to_tensor(built.dense[first.name].kernel)
            is_class = first.task == "classification"
            reasons["heat"] = _heat(values["positions"], kernel, logits, is_class)
        return outputs(values["logits"], values["embedding"]), reasons

    # One graph of the network and one of the decoding, which all signatures call.
    network = tf.function(run, input_signature=[images])
    prepare = tf.function(
        lambda data, boxes: tf.cast(views(data, boxes, card), tf.float32),
        input_signature=[strings, corners],
    )

    def with_boxes(image_bytes: tf.Tensor, boxes: tf.Tensor) -> Prediction:
        return dict(network(prepare(image_bytes, boxes))[0])

    def explain(image_bytes: tf.Tensor, boxes: tf.Tensor) -> Prediction:
        pixels = prepare(image_bytes, boxes)
        return {**network(pixels)[1], "view": tf.cast(pixels, tf.uint8)}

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
        "boxes": tf.function(with_boxes, input_signature=[strings, corners]),
        "explain": tf.function(explain, input_signature=[strings, corners]),
        "pixels": tf.function(lambda pixels: network(pixels)[0], input_signature=[images]),
        "examples": tf.function(
            from_examples, input_signature=[tf.TensorSpec([None], tf.string, "examples")]
        ),
    }
