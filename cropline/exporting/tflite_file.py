"""Writes a model for LiteRT, which was TensorFlow Lite."""

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from components.core.artifacts.card import ModelCard
from components.core.errors import CroplineError
from components.core.inference.served import ServedModel
from components.core.models.deciding import DEFECT_SCORE, FAMILIARITY, PASSED
from components.core.storage import files
from cropline.exporting import networks


def _decision_names(card: ModelCard) -> set[str]:
    own = ("decision_index", "tags", "unknown")
    return {
        FAMILIARITY,
        DEFECT_SCORE,
        PASSED,
        *(head.named(name) for head in card.heads for name in own),
    }


def _with_outputs_in_order(content: bytes, names: list[str]) -> bytes:
    """The converter's order is arbitrary, and programs take output 0 for the probabilities."""
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    places = {output.name.decode(): output.tensorIndex for output in model.signatureDefs[0].outputs}
    model.subgraphs[0].outputs = [places[name] for name in names]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def write(model: str, path: str, quantize: bool) -> ServedModel:
    card = ModelCard.load(model)
    network = networks.frozen(model, _decision_names(card))  # Without the labels' text.

    def run(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = network.function(*(inputs[name] for name in network.inputs))
        return dict(zip(network.outputs, outputs, strict=True))

    module = tf.Module()
    module.run = tf.function(run)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.run.get_concrete_function(**network.inputs)], module
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
    try:
        content = converter.convert()
    except Exception as error:
        raise CroplineError(
            f"TFLite can't convert this network: {str(error).strip()[-400:]}"
        ) from error
    has_decisions = len(network.outputs) > len(card.heads)
    files.write(
        path, _with_outputs_in_order(content, network.outputs) if has_decisions else content
    )
    runner = Interpreter(model_path=path).get_signature_runner()
    return networks.NetworkModel(card, lambda inputs: runner(**inputs))
