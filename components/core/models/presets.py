"""keras-hub presets, from the Hugging Face hub, from Kaggle or in a local folder."""

import inspect

import numpy as np

from components.core.errors import CroplineError, InputError
from components.core.models import internals
from components.core.models.backbone import Backbone, Request
from components.core.models.normalization import IMAGENET, Normalization
from components.core.storage import files
from components.core.user_code import as_input_error

_OFFLINE = "Without a network, give a local preset folder, or use --set model.backbone=small_cnn."


def _place(request: Request) -> str:
    return files.join(request.code_folder, request.name)


def offers(request: Request) -> bool:
    return files.is_url(request.name) or files.is_folder(_place(request))


def build(request: Request) -> Backbone:
    import keras
    import keras_hub

    preset = _place(request)
    if preset.startswith("hf://"):
        _fetch(preset)
    with as_input_error(f"model.backbone {request.name}"):
        arguments = {"dtype": keras.config.dtype_policy().name, **request.args}
        # A transformer is built for one size of image.
        kind = internals.backbone_class(preset)
        if "image_shape" in inspect.signature(kind.__init__).parameters:
            arguments.setdefault("image_shape", request.shape)
        network = keras_hub.models.Backbone.from_preset(preset, request.pretrained, **arguments)
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is None or converter.scale is None:
        return Backbone(network, IMAGENET)
    scale, offset = (
        np.broadcast_to(v, 3).tolist() for v in (converter.scale, converter.offset or 0)
    )
    return Backbone(network, Normalization(scale, offset))


def _fetch(preset: str) -> None:
    """Asks the hub first, since keras-hub reports every failure as a missing config.json."""
    from huggingface_hub import errors, hf_hub_download

    repository = preset.removeprefix("hf://")
    try:
        hf_hub_download(repository, "config.json")
    except (
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
        errors.HFValidationError,
    ) as error:
        raise InputError(
            f"model.backbone: {preset} can't be fetched: the Hugging Face hub has no such model, "
            "or it is private. Check the name, or log in with `hf auth login`."
        ) from error
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CroplineError(
            f"model.backbone: {preset} can't be fetched from the Hugging Face hub: "
            f"{cause}\n{_OFFLINE}"
        ) from error
