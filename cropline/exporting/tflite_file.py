"""Writes a model for LiteRT, which was TensorFlow Lite."""

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from components.core.artifacts.card import ModelCard
from components.core.errors import CroplineError
from components.core.inference.served import PIXELS, ServedModel
from components.core.models.deciding import DEFECT_SCORE, FAMILIARITY, PASSED
from components.core.storage import files
from cropline.exporting import networks, tflite_preparation


def _decision_names(card: ModelCard) -> set[str]:
    own = ("decision_index", "tags", "unknown")
    return {
        FAMILIARITY,
        DEFECT_SCORE,
        PASSED,
        *(head.named(name) for head in card.heads for name in own),
    }


def _finished(content: bytes, card: ModelCard, names: list[str]) -> bytes:
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    graph = model.subgraphs[0]
    # The converter's order is arbitrary, and programs take output 0 for the probabilities.
    places = {output.name.decode(): output.tensorIndex for output in model.signatureDefs[0].outputs}
    graph.outputs = [places[name] for name in names]
    if card.kind == "images":  # It takes any size, and a program that asks is told the best.
        graph.tensors[graph.inputs[0]].shape = [1, *card.image.size, 3]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def converted(network: networks.FrozenNetwork, card: ModelCard, quantize: bool) -> bytes:
    is_images = card.kind == "images"

    def run(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        if is_images:
            inputs = {PIXELS: tflite_preparation.prepared(inputs[PIXELS], card)}
        outputs = network.function(*(inputs[name] for name in network.inputs))
        return dict(zip(network.outputs, outputs, strict=True))

    module = tf.Module()
    module.run = tf.function(run)
    specs = {PIXELS: tf.TensorSpec([None] * 4, name=PIXELS)} if is_images else network.inputs
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.run.get_concrete_function(**specs)], module
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
    try:
        return _finished(converter.convert(), card, network.outputs)
    except Exception as error:
        raise CroplineError(
            f"TFLite can't convert this network: {str(error).strip()[-400:]}"
        ) from error


def write(model: str, path: str, quantize: bool) -> ServedModel:
    card = ModelCard.load(model)
    network = networks.frozen(model, _decision_names(card))  # Without the labels' text.
    files.write(path, converted(network, card, quantize))
    runner = Interpreter(model_path=path).get_signature_runner()
    return networks.NetworkModel(card, lambda inputs: runner(**inputs), takes_any_size=True)
