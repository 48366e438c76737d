"""The arguments and the result of each source of backbones."""

from collections.abc import Callable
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
    size: tuple[int, int] | None = None  # The size that it takes, where that isn't the request's.
    # How a transformer's tokens become one embedding. By default all positions are averaged.
    pool: Callable[[keras.KerasTensor], keras.KerasTensor] | None = None
