"""Writes a model as one ONNX file, with its resizing, its labels and its decisions inside."""

import json
import logging
import math
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.compose
from onnxruntime import quantization
from tf2onnx import convert as tf2onnx

from components.core import digests
from components.core.artifacts.card import ONNX_KEY, ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.errors import CroplineError
from components.core.inference.onnx_model import OnnxModel, session_of
from components.core.inference.served import PIXELS
from components.core.models.outputs import REFERENCES
from components.core.storage import files
from cropline.exporting import calibration, networks, onnx_resizing

_IR_VERSION = 8  # That of the opset, so that older runtimes open the file too.


def write(model: str, path: str, quantize: bool, views: Vectors | None = None) -> OnnxModel:
    files.write(path, content := converted(model, quantize, views))
    return OnnxModel(content)


def converted(model: str, quantize: bool, views: Vectors | None = None) -> bytes:
    """Returns the ONNX file of the SavedModel in a local folder."""
    card = ModelCard.load(model)
    try:
        result = _network(network := networks.frozen(model))
        if quantize and views is not None and calibration.is_convolutional(network):
            result = _calibrated(result, card, views)
        elif quantize:
            result = _row_by_row(_quantized(result))
        result = _with_resizing(result, card) if card.kind == "images" else result
        onnx.checker.check_model(result)
    except Exception as error:
        raise CroplineError(
            f"ONNX can't hold this network: {str(error).strip()[:400]}", "Export it as saved_model."
        ) from error
    # Another id, since its answers are its own. It has no head that stored embeddings would fit.
    changes = {"id": digests.of_values(card.id, "onnx", quantize), "embeddings": ""}
    classes = {h.named("classes"): json.dumps(h.classes) for h in card.heads if h.classes}
    onnx.helper.set_model_props(
        result, {ONNX_KEY: card.model_copy(update=changes).model_dump_json(), **classes}
    )
    return bytes(result.SerializeToString())


def _erfc(graph: Any, node: Any, name: str, _arguments: Any) -> None:
    """ONNX has only Erf, and the exact GELU of transformers is written with Erfc."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _network(network: networks.FrozenNetwork) -> onnx.ModelProto:
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    inputs, outputs = (
        [t.name for t in side] for side in (network.function.inputs, network.function.outputs)
    )
    result: onnx.ModelProto = tf2onnx.from_graph_def(
        network.function.graph.as_graph_def(),
        input_names=inputs,
        output_names=outputs,
        opset=onnx_resizing.OPSET,
        custom_op_handlers={"Erfc": (_erfc, [])},
        tensors_to_rename=dict(
            zip(inputs + outputs, [*network.inputs, *network.outputs], strict=True)
        ),
    )[0]
    result.ir_version = _IR_VERSION
    del result.opset_import[:]
    result.opset_import.append(onnx.helper.make_opsetid("", onnx_resizing.OPSET))
    for value in (*result.graph.input, *result.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return result


def _quantized(network: onnx.ModelProto) -> onnx.ModelProto:
    """Gives the network 8-bit weights, but for the last steps, which set what it decides."""
    last = [n.name for n in network.graph.node if "logits" in n.name or REFERENCES in n.name]
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_dynamic(
            network,
            path := files.join(folder, "int8.onnx"),
            op_types_to_quantize=["MatMul", "Conv"],
            per_channel=True,
            # Without it, sums overflow on processors that lack VNNI.
            reduce_range=True,
            nodes_to_exclude=last,
        )
        return onnx.load(path)


class _Views(quantization.CalibrationDataReader):
    def __init__(self, views: Vectors) -> None:
        self._inputs = ({PIXELS: view[np.newaxis]} for view in views)

    def get_next(self) -> dict[str, Vectors] | None:
        return next(self._inputs, None)


def _calibrated(network: onnx.ModelProto, card: ModelCard, views: Vectors) -> onnx.ModelProto:
    """Gives convolutions 8-bit weights, and inputs and outputs in the ranges of these images."""
    shapes = {tensor.name: tensor.dims for tensor in network.graph.initializer}
    kernels = {n.name: shapes.get(n.input[1]) for n in network.graph.node if n.op_type == "Conv"}
    # A depthwise one has few weights, and the most uneven channels.
    sizes = {name: math.prod(shape) for name, shape in kernels.items() if shape and shape[1] > 1}
    content = network.SerializeToString()

    def with_int8(names: Sequence[str]) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                onnx.load_from_string(content),
                path := files.join(folder, "int8.onnx"),
                _Views(views),
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=list(names),
                per_channel=True,
                reduce_range=True,  # As in `_quantized`.
                activation_type=quantization.QuantType.QUInt8,
            )
            return files.read(path)

    def run(names: Sequence[str]) -> calibration.Outputs:
        session = session_of(with_int8(names) if names else content)
        outputs = [output.name for output in session.get_outputs()]
        return calibration.one_by_one(
            lambda pixels: dict(zip(outputs, session.run(None, {PIXELS: pixels}), strict=True)),
            views,
        )

    return onnx.load_from_string(with_int8(calibration.chosen_layers(sizes, run, card)))


def _row_by_row(network: onnx.ModelProto) -> onnx.ModelProto:
    """Runs the network on each row alone, since int8 takes its scales from all that it is given."""
    make, outer = onnx.helper, network.graph
    body = onnx.compose.add_prefix_graph(outer, "row/")
    axis = make.make_tensor("batch_axis", onnx.TensorProto.INT64, [1], [0])

    def single(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type.elem_type
        return make.make_tensor_value_info(f"{value.name}/single", kind, None)

    nodes = [
        *(make.make_node("Unsqueeze", [single(v).name, axis.name], [v.name]) for v in body.input),
        *body.node,
        *(make.make_node("Squeeze", [v.name, axis.name], [single(v).name]) for v in body.output),
    ]
    sides = [*map(single, body.input)], [*map(single, body.output)]
    scan = make.make_node(
        "Scan",
        [value.name for value in outer.input],
        [value.name for value in outer.output],
        body=make.make_graph(nodes, "row", *sides, [axis, *body.initializer]),
        num_scan_inputs=len(outer.input),
    )
    network.graph.CopyFrom(make.make_graph([scan], outer.name, outer.input, outer.output))
    return network


def _with_resizing(network: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    inner = onnx.compose.add_prefix_graph(
        network.graph,
        "network/",
        rename_edges=False,
        rename_outputs=False,
        rename_initializers=False,
        rename_value_infos=False,
    )
    resizing = onnx.compose.add_prefix_graph(
        onnx_resizing.graph_for(card), "resizing/", rename_inputs=False
    )
    joint = [(f"resizing/{onnx_resizing.OUTPUT}", "network/pixels")]
    network.graph.CopyFrom(onnx.compose.merge_graphs(resizing, inner, joint, name="cropline"))
    return network
