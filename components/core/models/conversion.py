"""Converts a backbone for LiteRT, which on a CPU is quicker than TensorFlow and far smaller."""

import keras
import numpy as np
import tensorflow as tf

from components.core import digests
from components.core.artifacts.fast_engine import FastEngine
from components.core.models import internals, patches
from components.core.models.classifier import Classifier, Extractor
from components.core.models.litert import Converted, LiteRtNetwork

# Smaller networks consist mostly of depthwise convolutions, which int8 ruins and doesn't speed up.
_LEAST_WEIGHTS_FOR_INT8 = 5_000_000


def convert(built: Extractor | Classifier, with_patches: bool, wants_int8: bool) -> list[Converted]:
    """Returns the network in float32 and then perhaps in int8, or none if LiteRT can't run it."""
    rows = list(map(patches.in_rows, patches.of(built.grids))) if with_patches else []
    ends = [built.features.output, *rows, *built.grids.values()]
    network = keras.Model(built.features.input, ends)
    shape = (1, *built.features.input.shape[1:])
    function = tf.function(lambda pixels: keras.tree.flatten(network(pixels, training=False)))
    is_large = built.features.count_params() >= _LEAST_WEIGHTS_FOR_INT8
    layout = {"groups": built.groups, "patches": len(rows), "grids": list(built.grids)}
    results = []
    try:
        traced = function.get_concrete_function(tf.TensorSpec(shape))
        graph = internals.frozen_graph(traced)
        for precision in ["float32", *["int8"] * (wants_int8 and is_large)]:
            # The newer converter would freeze the graph again each time, which doubles its time.
            converter = tf.compat.v1.lite.TFLiteConverter(graph, traced.inputs[:1], traced.outputs)
            converter.optimizations = [tf.lite.Optimize.DEFAULT] * (precision == "int8")
            content = converter.convert()
            facts = {"precision": precision, "digest": digests.of_bytes(content), **layout}
            engine = FastEngine.model_validate(facts)
            LiteRtNetwork(engine, content).run(np.zeros(shape, np.float32))
            results.append(Converted(engine, content))
    except OSError:
        raise
    except Exception:  # The converter and the interpreter raise many kinds.
        return results
    return results
