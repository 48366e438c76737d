"""Each function writes one format, and gives the written file, loaded again."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from components.core.artifacts import gallery
from components.core.artifacts.card import KERAS_CONFIG, ModelCard, extra
from components.core.errors import CroplineError, InputError
from components.core.images.geometry import Box
from components.core.inference.predictions import Predictions
from components.core.inference.served import Preprocessing, ServedModel, predictions_of
from components.core.models import internals, saved_model
from components.core.models.deciding import FAMILIARITY
from components.core.models.outputs import as_keras_tensors
from components.core.registry import seen
from components.core.stage import sealing
from components.core.storage import files

Network = Callable[[Any], Mapping[str, Any]]
DECISIONS = "decisions"


class _OnPixels(ServedModel):
    """A network that lacks the decoding and cropping, which the SavedModel's code does for it."""

    def __init__(self, card: ModelCard, network: Network) -> None:
        self.card, self._network, self._turn = card, network, threading.Lock()
        self._preprocess = Preprocessing(card)

    def on_images(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Predictions:
        pixels = self._preprocess(images, boxes)
        with self._turn:
            return predictions_of(self._network(pixels), self.card)


def _as_saved_model(model: str, path: str, _quantize: bool) -> ServedModel:
    files.copy_folder(model, path)
    # The names of the user's files are not for whoever gets the model.
    for private in (seen.FILES, seen.TRAINED_ON, gallery.FILE):
        files.remove(files.join(extra(path), private))
    files.remove(files.join(path, sealing.FILE))
    return ServedModel(path)


def _as_keras(model: str, path: str, _quantize: bool) -> ServedModel:
    card = ModelCard.load(model)
    try:
        config = files.read_json(files.join(model, KERAS_CONFIG))
        if "keras_hub" in str(config):
            import keras_hub  # noqa: F401  (It registers its layers.)
        network = keras.saving.deserialize_keras_object(config)
    except (FileNotFoundError, TypeError, ValueError, ImportError) as error:
        raise InputError(
            "Keras can't build this network again from its layers' names, as it can't with a "
            "Lambda or a layer of your own. Export it as saved_model or tflite."
        ) from error
    network.set_weights(saved_model.load_weights(model))
    embedding = network.get_layer(card.heads[0].named("logits")).input
    references = saved_model.load_references(model)
    every = keras.Model(
        network.input, as_keras_tensors(card, network.output, embedding, references), name=DECISIONS
    )
    # Its own outputs are only the predictions. The layer inside it also gives the decisions.
    outputs = every(pixels := keras.Input(network.input.shape[1:], name="images"))
    [first, *others] = predicted = [head.prediction for head in card.heads]
    keras.Model(pixels, {n: outputs[n] for n in predicted} if others else outputs[first]).save(path)
    run = keras.saving.load_model(path).get_layer(DECISIONS).predict_on_batch
    return _OnPixels(card, run)


def _decision_names(card: ModelCard) -> set[str]:
    own = ("decision_index", "tags", "unknown")
    return {FAMILIARITY, *(head.named(name) for head in card.heads for name in own)}


def _with_outputs_in_order(content: bytes, names: list[str]) -> bytes:
    """The converter's order is arbitrary, and programs take output 0 for the probabilities."""
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    places = {output.name.decode(): output.tensorIndex for output in model.signatureDefs[0].outputs}
    model.subgraphs[0].outputs = [places[name] for name in names]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _as_tflite(model: str, path: str, quantize: bool) -> ServedModel:
    card, loaded = ModelCard.load(model), tf.saved_model.load(model)
    predicted = [head.prediction for head in card.heads]
    decided = loaded.signatures["pixels"].structured_outputs.keys() & _decision_names(card)
    numbers = predicted + sorted(decided)
    pixels = tf.TensorSpec([None, *card.image.size, 3], tf.float32, "pixels")
    # Frozen first, and without the labels' text, so that only the network's operations are left.
    serve = loaded.signatures["pixels"]
    named = tf.function(lambda x: list(map(serve(pixels=x).get, numbers)))
    frozen = internals.frozen(named.get_concrete_function(pixels))
    module = tf.Module()
    module.run = tf.function(lambda pixels: dict(zip(numbers, frozen(pixels), strict=True)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.run.get_concrete_function(pixels)], module
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
    try:
        content = converter.convert()
    except Exception as error:
        raise CroplineError(
            f"TFLite can't convert this network: {str(error).strip()[-400:]}"
        ) from error
    files.write(path, _with_outputs_in_order(content, numbers) if decided else content)
    runner = Interpreter(model_path=path).get_signature_runner()
    return _OnPixels(card, lambda batch: runner(pixels=batch))


FORMATS: dict[str, Callable[[str, str, bool], ServedModel]] = {
    "saved_model": _as_saved_model,
    "keras": _as_keras,
    "tflite": _as_tflite,
}
