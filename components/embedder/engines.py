"""Runs the backbone: with LiteRT on a CPU, and with TensorFlow on GPUs or where LiteRT can't."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from components.core.artifacts.embeddings import Precision, Vectors
from components.core.artifacts.fast_engine import FastEngine
from components.core.errors import count
from components.core.images.geometry import Box
from components.core.inference import embedding
from components.core.inference.embedding import Network
from components.core.inference.preprocessing import Preprocessing
from components.core.models import gpu_setup
from components.core.models.litert import LiteRtNetwork
from components.core.recipe.training import Resources
from components.embedder import litert
from components.embedder.store import Store

Sources = Iterable[tuple[bytes, Box]]
_loading = threading.RLock()
_loaded: dict[tuple[str, str], Network] = {}


class _Replicas:
    """Spreads batches over copies of the backbone, whichever of Beam's threads they come from."""

    def __init__(self, replicas: list[Network]) -> None:
        self._idle: queue.SimpleQueue[Network] = queue.SimpleQueue()
        for replica in replicas:
            self._idle.put(replica)

    def __call__(self, batch: Vectors) -> Vectors:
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
    engine: FastEngine | None = None  # With None, TensorFlow runs it.
    gpus: int = 0

    @property
    def device(self) -> str:
        return count(self.gpus, "GPU") if self.gpus else "CPU"

    @property
    def precision(self) -> Precision:
        return self.engine.precision if self.engine else "float32"

    def add(self, keys: Sequence[str], sources: Sources, precision: Precision) -> None:
        """Embeds these examples, and adds them to the store as one shard."""
        key = self.store.folder, self.engine.digest if self.engine else ""
        with _loading:
            if key not in _loaded:
                # A worker that outlives its runs, as Dask's do, keeps one backbone at a time.
                _loaded.clear()
                _loaded[key] = (
                    self._in_litert(self.engine) if self.engine else self._in_tensorflow()
                )
            network = _loaded[key]
        outputs = embedding.embed(sources, Preprocessing(self.store.preprocessing), network)
        self.store.add(keys, outputs, precision)

    def _in_litert(self, engine: FastEngine) -> Network:
        network = LiteRtNetwork(engine, litert.content(self.store, engine), self.threads)

        def run(pixels: Vectors) -> Vectors:
            parts = ([own.embedding, *own.patches] for own in network.run(pixels))
            return np.array([np.concatenate(own, axis=None) for own in parts])

        return run

    def _in_tensorflow(self) -> Network:
        import tensorflow as tf

        replicas = []
        for device in gpu_setup.logical_devices(self.gpus):
            with tf.device(device):
                replicas.append(embedding.in_tensorflow(self.store.network(), device))
        return _Replicas(replicas)


def choose(
    store: Store, resources: Resources, threads: int | None, sample: Callable[[], Sources]
) -> Runtime:
    """Picks the quickest way to run the backbone, and so the engine that will serve its models."""
    gpus = len(gpu_setup.require(resources) and gpu_setup.logical_gpus(resources.gpus))
    # What a GPU computes is float32, and a CPU must later give the same answers.
    wants_int8 = store.settings.model.embeddings != "float32" and not (store.keeps_patches or gpus)
    engine = litert.choose(store, wants_int8, sample)
    return Runtime(store, threads, None if gpus else engine, gpus)


@contextmanager
def in_use(resources: Resources) -> Iterator[None]:
    """Keeps to `resources` and to exact float32, and frees the backbone's copies at its end."""
    try:
        with gpu_setup.exact_inference(resources):
            yield
    finally:
        _loaded.clear()
