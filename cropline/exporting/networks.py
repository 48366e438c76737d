"""The network of a SavedModel without its decoding or parsing, which other formats can't hold."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from components.core.artifacts.card import ModelCard
from components.core.inference.preprocessing import Preprocessing
from components.core.inference.served import (
    DEFAULT,
    EXAMPLES,
    IMAGES,
    PIXELS,
    ServedModel,
    Tensors,
    boxes_in,
    crops_of,
    features_of,
    joined,
)
from components.core.models import internals


class FrozenNetwork(NamedTuple):
    function: Any  # Takes the inputs and gives the outputs in these orders, and has no variables.
    inputs: dict[str, tf.TensorSpec]
    outputs: list[str]


def frozen(model: str, wanted: Collection[str] | None = None) -> FrozenNetwork:
    """Returns the network with the outputs that are `wanted`, or all. Predictions come first."""
    card, loaded = ModelCard.load(model), tf.saved_model.load(model)
    signature = loaded.signatures["pixels" if card.kind == "images" else DEFAULT]
    inputs = dict(sorted(signature.structured_input_signature[1].items()))
    outputs = [head.prediction for head in card.heads]
    others = signature.structured_outputs.keys() - set(outputs)
    outputs += sorted(name for name in others if wanted is None or name in wanted)

    def run(*values: tf.Tensor) -> list[tf.Tensor]:
        return list(map(signature(**dict(zip(inputs, values, strict=True))).get, outputs))

    function = tf.function(run).get_concrete_function(*inputs.values())
    return FrozenNetwork(internals.frozen(function), inputs, outputs)


class NetworkModel(ServedModel):
    """Lets a bare network be scored, by doing for it what the SavedModel does and it doesn't."""

    def __init__(
        self,
        card: ModelCard,
        network: Callable[[Tensors], Mapping[str, Any]],
        takes_any_size: bool = False,
    ) -> None:
        self.card, self._network, self._lock = card, network, threading.Lock()
        self._preprocess = None if takes_any_size else Preprocessing(card)

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        batches: Iterable[Tensors]
        if self.card.kind == "records":
            batches = [features_of(inputs[EXAMPLES], self.card)]
        elif self._preprocess:
            batches = [{PIXELS: self._preprocess(inputs[IMAGES], boxes_in(inputs))}]
        else:
            crops = crops_of(inputs, self.card)
            batches = ({PIXELS: np.asarray(crop, np.float32)[np.newaxis]} for crop in crops)
        with self._lock:
            return joined(list(map(self._network, batches)))
