"""Converts a backbone for LiteRT, which runs it in int8 at three times TensorFlow's speed."""

from collections.abc import Callable

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from components.core.artifacts.embeddings import Vectors
from components.core.models import internals
from components.core.progress import log
from components.embedder.store import Store


def _file(is_int8: bool) -> str:
    return "int8.tflite" if is_int8 else "float32.tflite"


def convert(store: Store, kinds: list[bool]) -> None:
    """Puts the converted models into the store. `kinds` says of each whether it is int8."""
    frozen = None
    for is_int8 in (kind for kind in kinds if not store.has(_file(kind))):
        if frozen is None:
            log.info("Converting the backbone for LiteRT, once for this machine.")
            network = store.network()
            pixels = tf.TensorSpec([1, *network.input.shape[1:]])
            function = tf.function(lambda x, network=network: network(x, training=False))
            frozen = internals.frozen(function.get_concrete_function(pixels))
        # The newer converter would freeze the graph again each time, which doubles its time.
        graph = frozen.graph.as_graph_def()
        converter = tf.compat.v1.lite.TFLiteConverter(graph, frozen.inputs, frozen.outputs)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_int8
        store.keep(_file(is_int8), converter.convert())


def discard(store: Store) -> None:
    """Removes the converted models, so that a damaged one is made again."""
    for is_int8 in (False, True):
        store.discard(_file(is_int8))


def replicas(store: Store, is_int8: bool, number: int) -> list[Callable[[Vectors], Vectors]]:
    """Returns functions that each embed one image at a time, on one thread and without the GIL."""
    content = store.read(_file(is_int8))

    def replica() -> Callable[[Vectors], Vectors]:
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        [given], [result] = interpreter.get_input_details(), interpreter.get_output_details()

        def embed(pixels: Vectors) -> Vectors:
            interpreter.set_tensor(given["index"], pixels)
            interpreter.invoke()
            embedding: Vectors = interpreter.get_tensor(result["index"])
            return embedding

        return embed

    return [replica() for _ in range(number)]
