"""Writes the SavedModel, and reads its weights back."""

import json
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf import saved_model_pb2

from components.core.artifacts.card import KERAS_CONFIG, ModelCard
from components.core.models import warm_up
from components.core.models.outputs import Outputs
from components.core.models.weights import WEIGHT, identified
from components.core.storage import files

_XLA_MARK = "_XlaMustCompile"


def save(
    model: keras.Model,
    card: ModelCard,
    signatures: Mapping[str, Any],
    outputs: Outputs,
    folder: str,
    functions: Mapping[str, Any] | None = None,
) -> ModelCard:
    """Writes the model and its card. `functions` become attributes of the loaded model."""
    card = identified(card, (weight.tobytes() for weight in model.get_weights()))
    module = tf.Module()
    module.weights = [variable.value for variable in model.weights]
    known = set(map(id, model.weights))
    module.seeds = [variable.value for variable in model.variables if id(variable) not in known]
    module.fitted = outputs.variables
    for name, function in (functions or {}).items():
        setattr(module, name, function)
    signatures = dict(signatures)
    if named := {head.named("classes"): head.classes for head in card.heads if head.classes}:
        signatures |= _class_signatures(named)
    with files.made_on_disk(folder) as local:
        tf.saved_model.save(module, local, signatures)
        _remove_xla_marks(local)
    warm_up.save(card, signatures, folder)
    card.save(folder)
    return card


def _class_signatures(named: Mapping[str, list[str]]) -> dict[str, Any]:
    """TensorFlow Serving's REST interface refuses `classes`, which has no input."""

    def classes() -> dict[str, tf.Tensor]:
        return {key: tf.constant(names) for key, names in named.items()}

    def class_names(unused: tf.Tensor) -> dict[str, tf.Tensor]:
        return {key: tf.tile([names], [tf.size(unused), 1]) for key, names in named.items()}

    unused = tf.TensorSpec([None], tf.int32, "unused")
    return {
        "classes": tf.function(classes, input_signature=[]),
        "class_names": tf.function(class_names, input_signature=[unused]),
    }


def _remove_xla_marks(folder: str) -> None:
    """Keras marks grouped convolutions for XLA, which TensorFlow Serving has off by default."""
    path = files.join(folder, "saved_model.pb")
    if _XLA_MARK.encode() not in (content := files.read(path)):
        return
    saved = saved_model_pb2.SavedModel.FromString(content)
    for function in saved.meta_graphs[0].graph_def.library.function:
        for marked in (function, *function.node_def):
            marked.attr.pop(_XLA_MARK, None)
    files.write(path, saved.SerializeToString())
    files.remove(files.join(folder, "fingerprint.pb"))  # It is that of the graph as it was.


def save_layers(network: keras.Model, folder: str) -> None:
    """Saves the Keras config for `cropline export`, unless a user's layer has none."""
    try:
        config = json.dumps(keras.saving.serialize_keras_object(network))
    except (NotImplementedError, TypeError, ValueError):
        return
    files.write(files.join(folder, KERAS_CONFIG), config.encode())


def load_weights(folder: str) -> list[NDArray[Any]]:
    """Returns the saved weights, in the order of `keras.Model.weights`."""
    with files.on_disk(files.join(folder, "variables")) as local:
        reader = tf.train.load_checkpoint(files.join(local, "variables"))
        number = sum(key.startswith("weights/") for key in reader.get_variable_to_shape_map())
        return [reader.get_tensor(WEIGHT.format(n)) for n in range(number)]
