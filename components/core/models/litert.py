"""Runs a converted backbone in LiteRT, on all cores and without the GIL."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from joblib import cpu_count
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.fast_engine import FastEngine


class Converted(NamedTuple):
    engine: FastEngine
    content: bytes


class Features(NamedTuple):
    """What the backbone gives for one image."""

    embedding: Vectors
    patches: list[Vectors]  # For each depth, a row for each patch.
    grids: dict[int, Vectors]  # By depth, [height, width, channels]. Empty unless asked for.


class LiteRtNetwork:
    """Each thread takes one image at a time, so no image's answer depends on another."""

    def __init__(self, engine: FastEngine, content: bytes, threads: int | None = None) -> None:
        self._engine, self._content, self._own = engine, content, threading.local()
        # A thread starts only when all others are busy, since each holds a copy of the weights.
        self.threads = ThreadPoolExecutor(threads or cpu_count(), "litert")

    def run(self, views: Iterable[NDArray[Any]], with_grids: bool = False) -> list[Features]:
        return list(self.threads.map(partial(self._run_one, with_grids), views))

    def _run_one(self, with_grids: bool, view: NDArray[Any]) -> Features:
        own = self._own
        if not hasattr(own, "outputs"):
            own.interpreter = Interpreter(model_content=self._content, num_threads=1)
            own.interpreter.allocate_tensors()
            own.input = own.interpreter.get_input_details()[0]["index"]
            own.outputs = [output["index"] for output in own.interpreter.get_output_details()]
        own.interpreter.set_tensor(own.input, np.asarray(view, np.float32)[np.newaxis])
        own.interpreter.invoke()
        end = 1 + self._engine.patches
        wanted = own.outputs if with_grids else own.outputs[:end]
        values = [own.interpreter.get_tensor(index)[0] for index in wanted]
        grids = dict(zip(self._engine.grids, values[end:], strict=with_grids))
        return Features(values[0], values[1:end], grids)


def fastest(
    offered: Sequence[Converted], least_cosine: float, sample: Callable[[], Vectors]
) -> tuple[Converted | None, str]:
    """Takes what `conversion.convert` gives, and prefers int8 if it agrees on a sample of pixels.

    It also returns a sentence if it had to take less than the best.
    """
    if not offered:
        return None, "LiteRT can't run this backbone, so TensorFlow runs it in float32."
    if len(offered) == 1:
        return offered[0], ""
    views = sample()
    exact, quantized = (
        np.array([features.embedding for features in LiteRtNetwork(*own).run(views)])
        for own in offered
    )
    # About the sample's mean, since only the differences between images tell their classes apart.
    first, second = exact - exact.mean(axis=0), quantized - exact.mean(axis=0)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    if (cosine := np.mean((first * second).sum(axis=1) / lengths.clip(1e-12))) >= least_cosine:
        return offered[1], ""
    remark = (
        f"Here int8 embeddings disagree with float32 (cosine {cosine:.3f}), so float32 is used."
    )
    return offered[0], remark
