"""Writes a model of images as a .keras file."""

import keras

from components.core.artifacts.card import KERAS_CONFIG, ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.errors import InputError
from components.core.inference.served import ServedModel
from components.core.models import internals, saved_model
from components.core.models.outputs import as_keras_tensors
from components.core.models.weights import load_references
from components.core.storage import files
from cropline.exporting.networks import NetworkModel

DECISIONS = "decisions"


def write(model: str, path: str, _quantize: bool, _views: Vectors | None = None) -> ServedModel:
    card = ModelCard.load(model)
    try:
        config = files.read_json(files.join(model, KERAS_CONFIG))
        if "keras_hub" in str(config):
            import keras_hub  # noqa: F401  (It registers its layers.)
        network = keras.saving.deserialize_keras_object(config)
    except (FileNotFoundError, TypeError, ValueError, ImportError) as error:
        raise InputError(
            "Keras can't build this network again from its layers' names, as it can't with a "
            "Lambda or a layer of your own. Export it as saved_model, onnx or tflite."
        ) from error
    internals.mend_configs(network)
    network.set_weights(saved_model.load_weights(model))
    embedding = network.get_layer(card.heads[0].named("logits")).input
    logits, grids = network.output if card.patch_score else (network.output, [])
    references = load_references(model)
    every = keras.Model(
        network.input, as_keras_tensors(card, logits, embedding, grids, references), name=DECISIONS
    )
    # Its own outputs are only the predictions. The layer inside it also gives the decisions.
    outputs = every(pixels := keras.Input(network.input.shape[1:], name="images"))
    [first, *others] = predicted = [head.prediction for head in card.heads]
    keras.Model(pixels, {n: outputs[n] for n in predicted} if others else outputs[first]).save(path)
    run = keras.saving.load_model(path).get_layer(DECISIONS).predict_on_batch
    return NetworkModel(card, lambda inputs: run(inputs["pixels"]))
