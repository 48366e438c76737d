"""Runs the backbone: with LiteRT on a CPU, and with TensorFlow on GPUs or where LiteRT can't."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from joblib import cpu_count

from components.core.artifacts.embeddings import Precision, Vectors
from components.core.errors import CroplineError, count
from components.core.images.geometry import Box
from components.core.inference import embedding
from components.core.inference.embedding import Network
from components.core.inference.tensorflow_model import Preprocessing
from components.core.models import gpu_setup
from components.core.progress import log
from components.core.recipe.training import Resources
from components.core.storage import files
from components.embedder import litert
from components.embedder.store import Store

# Below this many examples in the data set, converting would take longer than it saves.
_LEAST_FOR_LITERT = 200
# The least mean cosine of int8 embeddings with float ones. It is taken about the sample's mean,
# since only the differences between images tell their classes apart.
_LEAST_COSINE = 0.95
_VERDICT = "litert.json"  # In the store, so that each run of a workspace decides alike.

Sources = Iterable[tuple[bytes, Box]]
_loading = threading.RLock()
_loaded: dict[tuple[str, str], Any] = {}


class _Engine:
    """Spreads images over copies of the backbone, whichever of Beam's threads they come from."""

    def __init__(self, replicas: list[Network], batch_size: int) -> None:
        self._batch_size, self._threads = batch_size, ThreadPoolExecutor(len(replicas))
        self._idle: queue.SimpleQueue[Network] = queue.SimpleQueue()
        for replica in replicas:
            self._idle.put(replica)

    def __call__(self, pixels: Vectors) -> Vectors:
        batches = np.split(pixels, range(self._batch_size, len(pixels), self._batch_size))
        return np.concatenate(list(self._threads.map(self._run, batches)))

    def _run(self, batch: Vectors) -> Vectors:
        replica = self._idle.get()
        try:
            return replica(batch)
        finally:
            self._idle.put(replica)


@dataclass(frozen=True)
class Runtime:
    """How the backbone runs. Each worker process loads it once."""

    store: Store
    threads: int | None = None
    uses_litert: bool = False
    precision: Precision = "float32"  # For all examples but the gate's.
    gpus: int = 0

    @property
    def device(self) -> str:
        return count(self.gpus, "GPU") if self.gpus else "CPU"

    def embed(self, sources: Sources, is_int8: bool) -> Vectors:
        preprocess = self._shared("preprocessing", lambda: Preprocessing(self.store.preprocessing))
        engine = self._shared(f"{self.uses_litert} {is_int8}", lambda: self._engine(is_int8))
        return embedding.embed(sources, preprocess, engine)

    def add(self, keys: Sequence[str], sources: Sources, precision: Precision) -> None:
        """Embeds these examples, and adds them to the store as one shard."""
        self.store.add(keys, self.embed(sources, precision == "int8"), precision)

    def _shared(self, name: str, make: Callable[[], Any]) -> Any:
        with _loading:
            if (key := (self.store.folder, name)) not in _loaded:
                # A worker that outlives its runs, as Dask's do, keeps one backbone at a time.
                for other in [other for other in _loaded if other[0] != self.store.folder]:
                    del _loaded[other]
                _loaded[key] = make()
            return _loaded[key]

    def _engine(self, is_int8: bool) -> _Engine:
        if self.uses_litert:
            return _Engine(litert.replicas(self.store, is_int8, self.threads or cpu_count()), 1)
        devices = gpu_setup.logical_devices(self.gpus)
        return _Engine(list(map(self._in_tensorflow, devices)), embedding.BATCH)

    def _in_tensorflow(self, device: str) -> Network:
        with tf.device(device):
            return embedding.in_tensorflow(self.store.network(), device)


def choose(
    store: Store,
    resources: Resources,
    threads: int | None,
    examples: int,
    sample: Callable[[], Sources],
) -> Runtime:
    """Picks the quickest way to run the backbone that gives the right embeddings."""
    runtime = Runtime(store, threads)
    if gpu_setup.require(resources) and (gpus := gpu_setup.logical_gpus(resources.gpus)):
        return replace(runtime, gpus=len(gpus))
    if examples < _LEAST_FOR_LITERT:
        return runtime
    path = files.join(store.folder, _VERDICT)
    wants_int8 = store.settings.model.embeddings != "float32" and not store.keeps_patches
    verdict = files.read_json(path) if files.info(path) else {}
    if "failure" not in verdict:
        converted = replace(runtime, uses_litert=True)
        try:
            litert.convert(store, [False, *[True] * wants_int8])
            if wants_int8 and "cosine" not in verdict:
                verdict["cosine"] = _agreement(converted, list(sample()))
                files.write_json(path, verdict)
        except (CroplineError, OSError):
            raise
        except Exception as error:  # The converter and the interpreter raise many kinds.
            litert.discard(store)
            verdict["failure"] = type(error).__name__
            files.write_json(path, verdict)
    if "failure" in verdict:
        message = "LiteRT can't run this backbone (%s), so TensorFlow runs it in float32."
        log.warning(message, verdict["failure"])
        return runtime
    if wants_int8 and not verdict["cosine"] >= _LEAST_COSINE:
        message = "Here int8 embeddings disagree with float32 (cosine %.3f), so float32 is used."
        log.warning(message, verdict["cosine"])
        return converted
    return replace(converted, precision="int8" if wants_int8 else "float32")


def _agreement(runtime: Runtime, sample: Sources) -> float:
    exact, quantized = (runtime.embed(sample, is_int8) for is_int8 in (False, True))
    first, second = exact - exact.mean(axis=0), quantized - exact.mean(axis=0)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / lengths.clip(1e-12)))


@contextmanager
def in_use(resources: Resources) -> Iterator[None]:
    """Keeps to `resources` and to exact float32, and frees the backbone's copies at its end."""
    try:
        with gpu_setup.exact_inference(resources):
            yield
    finally:
        _loaded.clear()
