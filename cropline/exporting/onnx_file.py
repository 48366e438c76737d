"""Writes a model as one ONNX file, with its resizing, its labels and its decisions inside."""

import json
import logging
import tempfile
from typing import Any

import numpy as np
import onnx
import onnx.compose
from onnxruntime import quantization
from tf2onnx import convert as tf2onnx

from components.core import digests
from components.core.artifacts.card import ONNX_KEY, ModelCard
from components.core.errors import CroplineError
from components.core.inference.onnx_model import OnnxModel
from components.core.models.outputs import REFERENCES
from components.core.storage import files
from cropline.exporting import networks, onnx_resizing

_IR_VERSION = 8  # That of the opset, so that older runtimes open the file too.


def write(model: str, path: str, quantize: bool) -> OnnxModel:
    files.write(path, content := converted(model, quantize))
    return OnnxModel(content)


def converted(model: str, quantize: bool) -> bytes:
    """Returns the ONNX file of the SavedModel in a local folder."""
    card = ModelCard.load(model)
    try:
        result = _network(model)
        result = _row_by_row(_quantized(result)) if quantize else result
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


def _network(model: str) -> onnx.ModelProto:
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    network = networks.frozen(model)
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
