"""The arguments and the result of each source of backbones."""

from typing import Any, NamedTuple

import keras

from components.core.models.normalization import Normalization


class Request(NamedTuple):
    name: str
    shape: tuple[int, int, int]
    pretrained: bool
    args: dict[str, Any]
    code_folder: str
    revision: str | None = None


class Backbone(NamedTuple):
    network: keras.Model
    normalization: Normalization | None  # None where it has none of its own.
    is_transformer: bool = False  # Whether it is one of those that `transformers.py` knows.
