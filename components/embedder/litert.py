"""Converts a backbone for LiteRT, which runs it in int8 at three times TensorFlow's speed."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from components.core.artifacts.embeddings import Vectors
from components.core.models import internals
from components.core.progress import log
from components.core.storage import files
from components.embedder.store import Store


def _file(store: Store, is_int8: bool) -> str:
    return files.join(store.folder, "int8.tflite" if is_int8 else "float32.tflite")


def _cached(store: Store, is_int8: bool) -> str:
    return files.machine_cache(
        "litert", f"{store.backbone}-{_file(store, is_int8).rpartition('/')[2]}"
    )


def convert(store: Store, build: Callable[[], Any], kinds: list[bool]) -> None:
    """Puts the converted models into the store. `kinds` says of each whether it is int8.

    Converting takes many seconds, so this machine's other workspaces share the result.
    """
    frozen = None
    for is_int8 in (kind for kind in kinds if not files.info(_file(store, kind))):
        path, cached = _file(store, is_int8), _cached(store, is_int8)
        if files.info(cached):
            files.link(cached, path)
            continue
        if frozen is None:
            log.info("Converting the backbone for LiteRT, once for this machine.")
            network = build()
            pixels = tf.TensorSpec([1, *network.input.shape[1:]])
            function = tf.function(lambda x, network=network: network(x, training=False))
            frozen = internals.frozen(function.get_concrete_function(pixels))
        # The newer converter would freeze the graph again each time, which doubles its time.
        graph = frozen.graph.as_graph_def()
        converter = tf.compat.v1.lite.TFLiteConverter(graph, frozen.inputs, frozen.outputs)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_int8
        files.write(path, converter.convert())
        with contextlib.suppress(OSError):  # A home folder may be read-only.
            files.link(path, cached)


def discard(store: Store) -> None:
    """Removes the converted models, so that a damaged one is made again."""
    for is_int8 in (False, True):
        files.remove(_file(store, is_int8))
        with contextlib.suppress(OSError):
            files.remove(_cached(store, is_int8))


def replicas(store: Store, is_int8: bool, number: int) -> list[Callable[[Vectors], Vectors]]:
    """Returns functions that each embed one image at a time, on one thread and without the GIL."""
    content = files.read(_file(store, is_int8))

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
