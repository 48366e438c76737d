"""Runs a converted backbone in LiteRT, on all cores and without the GIL."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from joblib import cpu_count
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors
from components.core.artifacts.fast_engine import FastEngine

_MOST_CORES_FOR_ONE = 4
_LEAST_BYTES_TO_SHARE = 10_000_000  # A smaller network's layers end before other cores have woken.


class Converted(NamedTuple):
    engine: FastEngine
    content: bytes


class Features(NamedTuple):
    """What the backbone gives for one image."""

    embedding: Vectors
    patches: list[Vectors]  # For each depth, a row for each patch.
    grids: dict[int, Vectors]  # By depth, [height, width, channels]. Empty unless asked for.


class _Replica:
    """One copy of the network, for one image at a time."""

    def __init__(self, engine: FastEngine, content: bytes, threads: int) -> None:
        self._engine = engine
        self._interpreter = interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
        self._input = interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in interpreter.get_output_details()]

    def run(self, view: NDArray[Any], with_grids: bool) -> Features:
        self._interpreter.set_tensor(self._input, np.asarray(view, np.float32)[np.newaxis])
        self._interpreter.invoke()
        end = 1 + self._engine.patches
        wanted = self._outputs if with_grids else self._outputs[:end]
        values = [self._interpreter.get_tensor(index)[0] for index in wanted]
        grids = dict(zip(self._engine.grids, values[end:], strict=with_grids))
        return Features(values[0], values[1:end], grids)


class LiteRtNetwork:
    """Gives each image a core, which is the quickest for many. A lone image gets several."""

    def __init__(self, engine: FastEngine, content: bytes, threads: int | None = None) -> None:
        self._cores, self._new_replica = threads or cpu_count(), partial(_Replica, engine, content)
        # A thread starts only when all others are busy, since each holds a copy of the weights.
        self.threads, self._of_thread = ThreadPoolExecutor(self._cores, "litert"), threading.local()
        self._is_worth_sharing = self._cores > 1 and len(content) > _LEAST_BYTES_TO_SHARE
        self._calls, self._counting = 0, threading.Lock()

    def run(
        self, views: NDArray[Any] | Sequence[NDArray[Any]], with_grids: bool = False
    ) -> list[Features]:
        with self._counting:
            self._calls += 1
            is_alone = self._calls == len(views) == 1
        try:
            if is_alone and self._is_worth_sharing:
                return [self._on_several_cores.run(views[0], with_grids)]
            return list(self.threads.map(partial(self._run_one, with_grids), views))
        finally:
            with self._counting:
                self._calls -= 1

    @cached_property
    def _on_several_cores(self) -> _Replica:
        return self._new_replica(min(self._cores, _MOST_CORES_FOR_ONE))

    def _run_one(self, with_grids: bool, view: NDArray[Any]) -> Features:
        if not hasattr(self._of_thread, "replica"):
            self._of_thread.replica = self._new_replica(1)
        replica: _Replica = self._of_thread.replica
        return replica.run(view, with_grids)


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
