"""Writes the SavedModel and its signatures."""

import hashlib

import keras
import tensorflow as tf

from components import digests
from components.example_gen import source_record
from components.images import tensors
from components.recipe.data import Image
from components.trainer.export.card import ModelCard
from components.trainer.export.decoding import decode
from components.transform.transformed import Transformed

Prediction = dict[str, tf.Tensor]
_WHOLE = (0.0, 0.0, 1.0, 1.0)


def export(model: keras.Model, image: Image, data: Transformed, folder: str) -> ModelCard:
    weights = hashlib.sha256()
    for value in model.get_weights():
        weights.update(value.tobytes())
    facts = data.model_dump(include={"classes", "class_names", "short_side", "cuts_boxes"})
    card = ModelCard(
        id=digests.of_values(weights.hexdigest(), image.model_dump(), facts),
        image=image,
        training_examples=data.class_counts["train"],
        **facts,
    )
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    tf.saved_model.save(module, folder, _signatures(model, card))
    card.save(folder)
    return card


def _views(image_bytes: tf.Tensor, boxes: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """What the model sees of each box. An image that comes with several is decoded once."""
    spec = tf.TensorSpec([*card.image.size, 3], tf.uint8)
    distinct, which = tf.unique(image_bytes)

    def one_image(n: tf.Tensor, views: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        picture = decode(distinct[n])
        places = tf.cast(tf.where(which == n)[:, 0], tf.int32)

        def view(corners: tf.Tensor) -> tf.Tensor:
            return tensors.evaluation_view(
                tensors.as_stored(picture, corners, card.short_side), card.image
            )

        return n + 1, views.scatter(
            places, tf.map_fn(view, tf.gather(boxes, places), fn_output_signature=spec)
        )

    views = tf.TensorArray(tf.uint8, tf.size(image_bytes), element_shape=spec.shape)
    return tf.while_loop(lambda n, _: n < tf.size(distinct), one_image, (0, views))[1].stack()


def _signatures(model: keras.Model, card: ModelCard) -> dict[str, object]:
    strings = tf.TensorSpec([None], tf.string, "image_bytes")

    def classify(image_bytes: tf.Tensor, boxes: tf.Tensor) -> Prediction:
        images = tf.cast(_views(image_bytes, boxes, card), tf.float32)
        probabilities = tf.nn.softmax(model(images, training=False))
        label = tf.gather(card.classes, tf.argmax(probabilities, axis=1))
        return {
            "probabilities": probabilities,
            "label": label,
            "score": tf.reduce_max(probabilities, axis=1),
        }

    # One graph of the network, which all signatures call.
    with_boxes = tf.function(
        classify, input_signature=[strings, tf.TensorSpec([None, 4], tf.float32, "boxes")]
    )

    def whole_images(image_bytes: tf.Tensor) -> Prediction:
        return dict(with_boxes(image_bytes, tf.tile([_WHOLE], [tf.size(image_bytes), 1])))

    def from_examples(examples: tf.Tensor) -> Prediction:
        wanted = {key: tf.io.RaggedFeature(tf.float32) for key in source_record.BOX_CORNERS}
        found = tf.io.parse_example(
            examples, {source_record.IMAGE: tf.io.FixedLenFeature([], tf.string), **wanted}
        )
        if not card.cuts_boxes:
            return whole_images(found[source_record.IMAGE])
        first_box = [
            found[key].to_tensor(default, shape=[None, 1])
            for key, default in zip(wanted, _WHOLE, strict=True)
        ]
        return dict(with_boxes(found[source_record.IMAGE], tf.concat(first_box, axis=1)))

    return {
        "serving_default": tf.function(whole_images, input_signature=[strings]),
        "boxes": with_boxes,
        "examples": tf.function(
            from_examples, input_signature=[tf.TensorSpec([None], tf.string, "examples")]
        ),
        "classes": tf.function(lambda: {"classes": tf.constant(card.classes)}, input_signature=[]),
    }
