"""Writes the SavedModel, and reads its weights back."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray

from components import digests, files
from components.features.heads import Head
from components.trainer.export.card import KERAS_CONFIG, ModelCard

Prediction = dict[str, tf.Tensor]


def prediction(logits: Any, heads: Sequence[Head]) -> Prediction:
    """What every signature gives. The items of all records are joined, and counted by record."""
    found = {}
    for head in heads:
        values = logits[head.key] if head.key else logits
        if head.per_item:
            found[head.named("row_lengths")], values = values.row_lengths(), values.flat_values
        if head.task == "regression":
            found[head.named("value")] = tf.reshape(values, [-1, *head.feature.item_shape])
        elif head.task == "multi_label":
            found[head.named("probabilities")] = tf.sigmoid(values)
        else:
            probabilities = found[head.named("probabilities")] = tf.nn.softmax(values)
            found[head.named("label")] = tf.gather(head.classes, tf.argmax(probabilities, axis=1))
            found[head.named("score")] = tf.reduce_max(probabilities, axis=1)
    return found


def save(
    model: keras.Model,
    card: ModelCard,
    signatures: Mapping[str, Any],
    folder: str,
    functions: Mapping[str, Any] | None = None,
) -> ModelCard:
    """`functions` become attributes of the loaded model."""
    weights = hashlib.sha256()
    for value in model.get_weights():
        weights.update(value.tobytes())
    origin = {"data", "examples", "settings", "warm_start"}
    facts = card.model_dump(mode="json", exclude=origin)
    card = card.model_copy(update={"id": digests.of_values(weights.hexdigest(), facts)})
    module = tf.Module()
    module.weights = [variable.value for variable in model.weights]
    known = set(map(id, model.weights))
    module.seeds = [variable.value for variable in model.variables if id(variable) not in known]
    for name, function in (functions or {}).items():
        setattr(module, name, function)
    signatures = dict(signatures)
    if named := {head.named("classes"): head.classes for head in card.heads if head.classes}:
        signatures["classes"] = tf.function(
            lambda: {key: tf.constant(names) for key, names in named.items()}, input_signature=[]
        )
    with files.made_on_disk(folder) as local:
        tf.saved_model.save(module, local, signatures)
    card.save(folder)
    return card


def save_layers(network: keras.Model, folder: str) -> None:
    """What `cropline export` rebuilds the network from. A user's own layers may not allow it."""
    try:
        config = json.dumps(keras.saving.serialize_keras_object(network))
    except (NotImplementedError, TypeError, ValueError):
        return
    files.write(files.join(folder, KERAS_CONFIG), config.encode())


def load_weights(folder: str) -> list[NDArray[Any]]:
    """In the order of `keras.Model.weights`."""
    with files.on_disk(files.join(folder, "variables")) as local:
        reader = tf.train.load_checkpoint(files.join(local, "variables"))
        number = sum(key.startswith("weights/") for key in reader.get_variable_to_shape_map())
        return [reader.get_tensor(f"weights/{n}/.ATTRIBUTES/VARIABLE_VALUE") for n in range(number)]
