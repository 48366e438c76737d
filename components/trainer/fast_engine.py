"""Gives a network that the loop has trained its fast engine."""

from collections.abc import Callable

import numpy as np

from components.core.artifacts import fast_engine, linear_heads
from components.core.artifacts.card import extra
from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.models import conversion, litert
from components.core.models.classifier import Classifier
from components.core.progress import log
from components.core.storage import files

# Of int8 embeddings with float ones. It is high, since the head has only ever seen float.
_LEAST_COSINE = 0.99


def add(model: str, built: Classifier, wants_int8: bool, sample: Callable[[], Vectors]) -> None:
    """`sample` gives the pixels of a few training images."""
    offered = conversion.convert(built, with_patches=False, wants_int8=wants_int8)
    chosen, remark = litert.fastest(offered, _LEAST_COSINE, sample)
    if remark:
        log.info("%s", remark)
    if chosen:
        linear_heads.save(model, {name: _head(built, name) for name in built.dense})
        files.write(files.join(extra(model), fast_engine.NETWORK), chosen.content)
        chosen.engine.save(extra(model))


def _head(built: Classifier, name: str) -> LinearHead:
    """Returns an output's last layer, joined with any that brings a number back to its unit."""
    kernel, bias = built.dense[name].get_weights()
    for layer in built.head.layers:
        if layer.name == f"{name}_unscale":
            scale, offset = np.array([layer.scale, layer.offset], np.float32).reshape(2, -1)
            kernel, bias = kernel * scale, bias * scale + offset
    return LinearHead(kernel, bias)
