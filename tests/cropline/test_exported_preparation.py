"""The manual's own lines, run on files whose network gives back the pixels that it is given."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import whole
from components.core.images.rendering import Rendering
from components.core.recipe.image import Image as ImageSettings
from cropline.exporting import onnx_resizing, tflite_file
from cropline.exporting.networks import FrozenNetwork
from tests.data_sets import encoded, exif, texture
from tests.fast_engine import preprocessing_in_graph

MANUAL = (Path(__file__).parents[2] / "docs/exporting.md").read_text()
CARDS = {
    "whole": ModelCard(
        image=ImageSettings(size=(16, 64)),
        short_side=19,
        rendering=Rendering(canvas="auto", deep_range=(1000, 4000)),
    ),
    "cropped": ModelCard(
        image=ImageSettings(size=24, eval_crop="crop_resize"), short_side=40, bit_depth=12
    ),
    "trimmed": ModelCard(image=ImageSettings(size=24, eval_crop="resize_crop_0.875")),
}


def files():
    noise = np.random.default_rng(0).integers(0, 256, (301, 450, 3), np.uint8)
    photo = Image.blend(texture(0, (450, 301)), Image.fromarray(noise), 0.4)
    yield encoded(photo, exif=exif(6))
    yield encoded(texture(1, (9, 7)).convert("L"))
    yield encoded(texture(2, (700, 20)).quantize(), "PNG")
    yield encoded(Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 16), "PNG")
    strokes = photo.convert("L").point(lambda level: 255 * (level > 130))
    for ink in (0, 255):
        yield encoded(Image.merge("LA", [Image.new("L", photo.size, ink), strokes]), "PNG")


def write_onnx(card, path):
    opsets = [onnx.helper.make_opsetid("", onnx_resizing.OPSET)]
    graph = onnx_resizing.graph_for(card)
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def write_tflite(card, path):
    network = FrozenNetwork(lambda pixels: [pixels], {"pixels": tf.TensorSpec(None)}, ["view"])
    path.write_bytes(tflite_file.converted(network, card, quantize=False))


def test_a_network_with_swish_keeps_its_outputs_names_in_litert():
    swish = FrozenNetwork(
        lambda x: [tf.nn.silu(x)], {"x": tf.TensorSpec([None, 2], name="x")}, ["y"]
    )
    content = tflite_file.converted(swish, ModelCard(kind="records"), quantize=False)
    runner = Interpreter(model_content=content).get_signature_runner()
    assert runner(x=np.array([[0, 20]], "f"))["y"][0] == pytest.approx([0, 20])


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize(
    ("suffix", "write", "call"),
    [
        ("onnx", write_onnx, "session.run(None, {'pixels': pixels})[0]"),
        ("tflite", write_tflite, "run(pixels=pixels)['view']"),
    ],
    ids=["onnx", "tflite"],
)
def test_the_network_gets_the_pixels_that_the_saved_models_does(
    tmp_path, monkeypatch, name, suffix, write, call
):
    monkeypatch.chdir(tmp_path)
    write(CARDS[name], tmp_path / f"model.{suffix}")
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    [lines] = [block for block in blocks if f'"model.{suffix}"' in block]
    up_to_the_pixels = re.match(r".*\npixels = [^\n]*", lines, re.DOTALL)[0]
    preprocess = preprocessing_in_graph(CARDS[name])
    for data in files():
        Path("photo.jpg").write_bytes(data)
        exec(up_to_the_pixels, names := {})
        assert np.abs(eval(call, names) - preprocess([data], [whole("")])).max() <= 2
    names["pixels"] = np.full((1, 8, 8, 1), 200, np.float32)
    assert np.unique(eval(call, names)).tolist() == [{"whole": 0, "cropped": 12}.get(name, 200)]
    if suffix == "tflite":
        [given] = tf.lite.Interpreter("model.tflite").get_input_details()
        assert given["shape"].tolist() == [1, *CARDS[name].image.size, 3]
