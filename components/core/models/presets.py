"""keras-hub presets, from the Hugging Face hub, from Kaggle, or in a folder of a disk or bucket."""

import inspect
import io
import os
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import keras
import numpy as np

from components.core.errors import InputError
from components.core.models import hub, internals, normalization, transformers
from components.core.models.backbone import Backbone, Request
from components.core.models.normalization import IMAGENET, Normalization
from components.core.storage import files
from components.core.user_code import as_input_error


def _place(request: Request) -> str:
    return files.join(request.code_folder, request.name)


def offers(request: Request) -> bool:
    return files.is_url(request.name) or files.is_folder(_place(request))


def build(request: Request) -> Backbone:
    preset = _place(request)
    if files.is_in_bucket(preset):
        if not files.is_folder(preset):
            raise InputError(f"model.backbone: the folder {preset} doesn't exist.")
        with files.on_disk(preset) as local:
            return _build(local, request)
    if preset.startswith(hub.PREFIX):
        preset = hub.folder_of(preset, request.revision, request.pretrained)
    return _build(preset, request)


def _build(preset: str, request: Request) -> Backbone:
    import keras_hub

    with as_input_error(f"model.backbone {request.name}"):
        arguments = {"dtype": keras.config.dtype_policy().name, **request.args}
        kind = internals.backbone_class(preset)
        scaling = _normalization(preset)
        is_transformer = kind.__name__ in transformers.POOLING
        if not is_transformer and "image_shape" in inspect.signature(kind.__init__).parameters:
            arguments.setdefault("image_shape", request.shape)
        with redirect_stdout(io.StringIO()):  # MobileNet's loader prints each layer's name.
            network = keras_hub.models.Backbone.from_preset(preset, request.pretrained, **arguments)
    for layer in filter(_is_depthwise, internals.all_layers(network)):
        layer.convolution_op = partial(_depthwise, layer)
    return Backbone(network, scaling, is_transformer)


def _is_depthwise(layer: keras.Layer) -> bool:
    """Says whether a layer is a convolution with a group for each channel, as MobileNet's are."""
    is_grouped = isinstance(layer, keras.layers.Conv2D) and layer.built and layer.groups > 1
    return bool(is_grouped and layer.groups == layer.filters and layer.kernel.shape[2] == 1)


def _depthwise(layer: keras.layers.Conv2D, inputs: Any, kernel: Any) -> Any:
    """Gives a grouped convolution's result by the depthwise one, which every engine runs fast."""
    options = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
    return keras.ops.depthwise_conv(inputs, keras.ops.transpose(kernel, (0, 1, 3, 2)), *options)


def _normalization(preset: str) -> Normalization:
    import keras_hub

    # keras-hub doesn't read the preprocessing of a model in the transformers format.
    path = files.join(preset, "preprocessor_config.json")
    config = files.read_json(path) if os.path.isfile(path) else {}
    if "image_mean" in config:
        white = 1 / config.get("rescale_factor", 1 / 255)
        moments = (
            (config["image_mean"], config["image_std"])
            if config.get("do_normalize", True)
            else (0, 1)
        )
        mean, deviation = ((white * np.broadcast_to(v, 3)).tolist() for v in moments)
        return normalization.standardizing(mean, deviation)
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is None or converter.scale is None:
        return IMAGENET
    scale, offset = (
        np.broadcast_to(v, 3).tolist() for v in (converter.scale, converter.offset or 0)
    )
    return Normalization(scale, offset)
