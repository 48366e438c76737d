"""The signatures of a model of images."""

from collections.abc import Callable
from functools import cache
from typing import Any

import keras
import tensorflow as tf

from components.core.artifacts import source_record
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import own_width
from components.core.images import tensors
from components.core.images.rendering import Rendering
from components.core.models import depths, patches
from components.core.models.classifier import Classifier
from components.core.models.decoding import decode
from components.core.models.outputs import Outputs, Prediction

_WHOLE = (0.0, 0.0, 1.0, 1.0)


@cache
def _decoder(bit_depth: int | None, rendering: Rendering) -> Any:
    """Tracing all the formats takes a second, so the models of one process share the graph."""
    return _traced(lambda data: decode(data, bit_depth, rendering), tf.TensorSpec([], tf.string))


def views(image_bytes: tf.Tensor, boxes: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """Returns the model's input for each box. An image with several boxes is decoded once."""
    spec = tf.TensorSpec([*card.image.size, 3], tf.uint8)
    distinct, which = tf.unique(image_bytes)

    def one_image(n: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        picture = _decoder(card.bit_depth, card.rendering)(distinct[n])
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


def _heat(
    built: Classifier, card: ModelCard, grids: dict[int, tf.Tensor], logits: Any
) -> tf.Tensor:
    """Returns what each place adds to the first output's highest logit.

    With good classes, it is what each adds to the likeliest defect, even in a part that passes.
    """
    head = next(filter(card.passing_of, card.heads), card.heads[0])
    kernel = tf.transpose(built.dense[head.name].kernel)
    own = logits[head.key] if head.key else logits
    if card.passing:
        is_good = [name in card.passing.good for name in head.classes]
        kernel -= tf.reduce_mean(tf.boolean_mask(kernel, is_good), axis=0)
        own = tf.where(is_good, own.dtype.min, own)
    elif head.task == "classification":
        kernel -= tf.reduce_mean(kernel, axis=0)
    return depths.heat(grids, built.groups, tf.gather(kernel, tf.argmax(own, axis=1)))


def _traced(function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
    """No Python here branches on a tensor, and AutoGraph would take seconds to find that out."""
    return tf.function(function, input_signature=inputs, autograph=False)


def signatures(built: Classifier, card: ModelCard, outputs: Outputs) -> dict[str, object]:
    strings = tf.TensorSpec([None], tf.string, "image_bytes")
    corners = tf.TensorSpec([None, 4], tf.float32, "boxes")
    images = tf.TensorSpec([None, *card.image.size, 3], tf.float32, "pixels")
    inner = {"logits": built.model.output, "embedding": built.features.output}
    inner |= {"patches": patches.of(built.grids) if card.patch_score else []}
    model = keras.Model(built.model.input, inner | {"grids": list(built.grids.values())})

    def run(pixels: tf.Tensor) -> tuple[Prediction, Prediction]:
        values = model(pixels, training=False)
        reasons = {"embedding": values["embedding"][:, : own_width(built.groups)]}
        if distances := outputs.distances(values["patches"]):
            size = values["patches"][0].shape[1:3]
            reasons["heat"] = tf.reshape(outputs.heat(distances), [-1, *size])
        elif grids := dict(zip(built.grids, values["grids"], strict=True)):
            reasons["heat"] = _heat(built, card, grids, values["logits"])
        return outputs(values["logits"], reasons["embedding"], distances), reasons

    # One graph of the network and one of the decoding, which all signatures call.
    network = _traced(run, images)
    prepare = _traced(
        lambda data, boxes: tf.cast(views(data, boxes, card), tf.float32), strings, corners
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
        "serving_default": _traced(whole_images, strings),
        "boxes": _traced(with_boxes, strings, corners),
        "explain": _traced(explain, strings, corners),
        "pixels": _traced(lambda pixels: network(pixels)[0], images),
        "examples": _traced(from_examples, tf.TensorSpec([None], tf.string, "examples")),
    }
