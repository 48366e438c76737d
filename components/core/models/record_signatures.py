"""The signatures of a model of feature records. They take the features raw, and unscaled."""

from typing import Any

import keras
import tensorflow as tf

from components.core.artifacts.card import ModelCard
from components.core.features import tensors
from components.core.features.values import Feature, safe_names
from components.core.models.outputs import Outputs, Prediction


def _lengths_names(name: str, feature: Feature) -> list[str]:
    return [f"{name}_row_lengths" + f"_{n + 1}" * bool(n) for n in range(feature.varying)]


def functions(model: keras.Model, card: ModelCard, outputs: Outputs) -> tuple[dict[str, Any], Any]:
    """Returns the signatures, and the function of ragged tensors that they all call."""
    names = safe_names(card.inputs)
    batched, flat = {}, {}
    for name, feature in card.inputs.items():
        shape, dtype = [None, *feature.shape], feature.dtype
        batched[name] = (
            tf.RaggedTensorSpec(shape, dtype, feature.varying)
            if feature.varying
            else tf.TensorSpec(shape, dtype, names[name])
        )
        flat[names[name]] = tf.TensorSpec([None, *feature.item_shape], dtype, names[name])
        for key in _lengths_names(names[name], feature):
            flat[key] = tf.TensorSpec([None], tf.int64, key)

    def predict(features: dict[str, Any]) -> Prediction:
        return outputs(model(features, training=False))

    shared = tf.function(predict, input_signature=[batched])

    def from_tensors(given: dict[str, tf.Tensor]) -> Prediction:
        features = {}
        for name, feature in card.inputs.items():
            lengths = [given[key] for key in _lengths_names(names[name], feature)]
            features[name] = tf.RaggedTensor.from_nested_row_lengths(given[names[name]], lengths)
        return dict(shared(features))

    def from_examples(examples: tf.Tensor) -> Prediction:
        return dict(shared(tensors.parse(examples, card.inputs)))

    examples = tf.TensorSpec([None], tf.string, "examples")
    return {
        "serving_default": tf.function(from_tensors, input_signature=[flat]),
        "examples": tf.function(from_examples, input_signature=[examples]),
    }, shared
