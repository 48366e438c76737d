"""Writes a model for LiteRT, which was TensorFlow Lite."""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.errors import CroplineError
from components.core.inference.served import PIXELS, ServedModel
from components.core.models.deciding import DEFECT_SCORE, FAMILIARITY, PASSED
from components.core.storage import files
from cropline.exporting import calibration, networks, tflite_preparation

_PER_CHANNEL = 5  # The version of a convolution that takes floats, and 8-bit weights by channel.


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


def _kernels(model: Any) -> dict[int, int]:
    """Returns the number of weights in each convolution's kernel, by its tensor's index."""
    graph, codes = model.subgraphs[0], model.operatorCodes
    kind = schema.BuiltinOperator.CONV_2D
    indices = (op.inputs[1] for op in graph.operators if codes[op.opcodeIndex].builtinCode == kind)
    return {
        int(index): int(np.prod(graph.tensors[index].shape))
        for index in indices
        if model.buffers[graph.tensors[index].buffer].data is not None
    }


def _with_int8(content: bytes, kernels: Sequence[int]) -> bytes:
    """Rounds these kernels. LiteRT then scales their inputs to 8 bits anew for each image.

    The converter can only do so for all of them.
    """
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    for tensor in (model.subgraphs[0].tensors[index] for index in kernels):
        stored = model.buffers[tensor.buffer]
        weights = np.frombuffer(stored.data, np.float32).reshape(tensor.shape[0], -1)
        scales = np.abs(weights).max(axis=1).clip(1e-12) / 127
        stored.data = np.rint(weights / scales[:, np.newaxis]).astype(np.int8).ravel().view("u1")
        tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
        tensor.quantization.scale = scales
        tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
    for code in model.operatorCodes:
        if code.builtinCode == schema.BuiltinOperator.CONV_2D:
            code.version = max(code.version, _PER_CHANNEL)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _calibrated(content: bytes, card: ModelCard, views: Vectors) -> bytes:
    def run(kernels: Sequence[int]) -> calibration.Outputs:
        runner = Interpreter(model_content=_with_int8(content, kernels)).get_signature_runner()
        return calibration.one_by_one(lambda pixels: runner(**{PIXELS: pixels}), views)

    sizes = _kernels(flatbuffer_utils.convert_bytearray_to_object(bytearray(content)))
    return _with_int8(content, calibration.chosen_layers(sizes, run, card))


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
    # With a custom gradient, as swish has, the converter's own saving fails and loses the names.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(module, folder, module.run.get_concrete_function(**specs), options)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
            converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
            return _finished(converter.convert(), card, network.outputs)
    except Exception as error:
        raise CroplineError(
            f"TFLite can't convert this network: {str(error).strip()[-400:]}"
        ) from error


def write(model: str, path: str, quantize: bool, views: Vectors | None = None) -> ServedModel:
    card = ModelCard.load(model)
    network = networks.frozen(model, _decision_names(card))  # Without the labels' text.
    if quantize and views is not None and calibration.is_convolutional(network):
        files.write(path, _calibrated(converted(network, card, quantize=False), card, views))
    else:
        files.write(path, converted(network, card, quantize))
    runner = Interpreter(model_path=path).get_signature_runner()
    return networks.NetworkModel(card, lambda inputs: runner(**inputs), takes_any_size=True)
