"""Writes the SavedModel, and reads its weights back."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf import saved_model_pb2

from components.core import digests
from components.core.artifacts.card import KERAS_CONFIG, ModelCard
from components.core.artifacts.linear_heads import LinearHead
from components.core.models import warm_up
from components.core.models.deciding import References
from components.core.models.outputs import Outputs, fitted_arrays
from components.core.storage import files

_XLA_MARK = "_XlaMustCompile"
_WEIGHT = "weights/{}/.ATTRIBUTES/VARIABLE_VALUE"  # Its key in the checkpoint.
_FITTED = "fitted/{}/.ATTRIBUTES/VARIABLE_VALUE"  # That of a threshold, or of the references.


def _identified(card: ModelCard, weights: Sequence[NDArray[Any]]) -> ModelCard:
    digest = hashlib.sha256()
    for value in weights:
        digest.update(value.tobytes())
    origin = {"data", "examples", "settings", "warm_start", "embeddings"}
    facts = card.model_copy(update={"id": ""}).model_dump(mode="json", exclude=origin)
    if card.decisions:
        # Only the settings in use count. A rollback knows a model by its id, so the same model
        # must keep that id when a release adds a key.
        settings = facts["decisions"]["settings"]
        facts["decisions"]["settings"] = {key: value for key, value in settings.items() if value}
    return card.model_copy(update={"id": digests.of_values(digest.hexdigest(), facts)})


def save(
    model: keras.Model,
    card: ModelCard,
    signatures: Mapping[str, Any],
    outputs: Outputs,
    folder: str,
    functions: Mapping[str, Any] | None = None,
) -> ModelCard:
    """Writes the model and its card. `functions` become attributes of the loaded model."""
    card = _identified(card, model.get_weights())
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


def save_with_new_heads(
    template: str,
    heads: Mapping[str, LinearHead],
    card: ModelCard,
    references: References,
    folder: str,
) -> ModelCard:
    """Writes the SavedModel in `template` again with other last layers and thresholds.

    It gives the same model as `save`, without building or tracing the network.
    """
    with files.on_disk(files.join(template, "variables")) as local:
        reader = tf.train.load_checkpoint(files.join(local, "variables"))
        values = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    for name, place in card.head_weights.items():
        values[_WEIGHT.format(place)], values[_WEIGHT.format(place + 1)] = heads[name]
    values |= {_FITTED.format(n): array for n, array in enumerate(fitted_arrays(card, references))}
    with files.made_on_disk(files.join(folder, "variables")) as local, tf.device("CPU"):
        tensors, prefix = list(map(tf.constant, values.values())), files.join(local, "variables")
        tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=tensors,
        )
    for name in ("saved_model.pb", KERAS_CONFIG, warm_up.FILE):
        if files.info(files.join(template, name)):
            files.copy(files.join(template, name), files.join(folder, name))
    number = sum(key.startswith("weights/") for key in values)
    card = _identified(card, [values[_WEIGHT.format(n)] for n in range(number)])
    card.save(folder)
    return card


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
        return [reader.get_tensor(_WEIGHT.format(n)) for n in range(number)]


def load_references(folder: str) -> References:
    card = ModelCard.load(folder)
    depths = len(card.patch_score.depths) if card.patch_score else 0
    if not (number := card.knows_unknown + depths):
        return References()
    first = len(fitted_arrays(card, References()))
    with files.on_disk(files.join(folder, "variables")) as local:
        reader = tf.train.load_checkpoint(files.join(local, "variables"))
        arrays = [reader.get_tensor(_FITTED.format(first + n)) for n in range(number)]
    return References(arrays[0] if card.knows_unknown else None, arrays[card.knows_unknown :])
