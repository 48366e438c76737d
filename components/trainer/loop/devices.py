"""Finds the devices to train on: one, a node's GPUs, or the workers of TF_CONFIG."""

import functools
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.models import gpu_setup
from components.core.progress import log
from components.core.recipe.training import Resources
from components.trainer.cluster import workers_in_cluster
from components.trainer.loop.feed import WorkerShard, part

# How long a worker waits for the others in one step, if it isn't told sooner that one is gone.
_PEER_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    worker: WorkerShard
    name: str

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def has_gpus(self) -> bool:
        return "CPU" not in self.name.split()

    @property
    def is_chief(self) -> bool:
        return self.worker.index == 0

    def spread(self, batches: tf.data.Dataset) -> Any:
        """Divides each of this worker's batches among its devices, and copies it there ahead."""
        if self.strategy is tf.distribute.get_strategy():  # The default: a CPU, and nothing else.
            return batches
        local = self.replicas // self.worker.count
        if local > 1:
            batches = batches.flat_map(
                lambda *batch: tf.data.Dataset.range(local).map(lambda n: part(batch, n, local))
            ).prefetch(local)
        # The loop counts its steps. Without this, the workers would vote on each batch's existence.
        self.strategy.extended.experimental_enable_get_next_as_optional = False
        return self.strategy.distribute_datasets_from_function(lambda _: batches)

    def any_worker(self, *flags: bool) -> list[bool]:
        """Says, for each flag, whether any worker has set it. All workers must call together."""
        if self.worker.count == 1:
            return list(flags)
        return [bool(total) for total in self._sum(tf.constant(list(map(float, flags)))).numpy()]

    def of_chief(self, values: NDArray[Any]) -> NDArray[Any]:
        """Returns the first worker's values, on every worker. All workers must call together."""
        if self.worker.count == 1:
            return values
        total = self._sum(tf.constant(values * self.is_chief, tf.float32))
        return np.asarray(total / (self.replicas // self.worker.count))

    @cached_property
    def _sum(self) -> Callable[[tf.Tensor], tf.Tensor]:
        def total(values: tf.Tensor) -> tf.Tensor:
            return self.strategy.reduce("SUM", self.strategy.run(tf.identity, (values,)), None)

        summed: Callable[[tf.Tensor], tf.Tensor] = tf.function(total)
        return summed


@functools.cache
def find_devices(resources: Resources) -> Devices:
    """Sets up the devices. Call it before TensorFlow runs anything, which fixes them."""
    gpus = gpu_setup.require(resources)
    kind = gpu_setup.name_of(gpus[0]) if gpus else "CPU"
    if (workers := workers_in_cluster()) > 1:
        options = tf.distribute.experimental.CommunicationOptions(
            timeout_seconds=_PEER_TIMEOUT_SECONDS
        )
        log.info("Waiting for all %d workers of TF_CONFIG.", workers)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        resolver = strategy.cluster_resolver
        after_chief = resolver.task_type == "worker" and "chief" in resolver.cluster_spec().jobs
        worker = WorkerShard(resolver.task_id + after_chief, workers)
        return Devices(
            strategy, worker, f"{strategy.num_replicas_in_sync} x {kind} on {workers} workers"
        )
    local = gpu_setup.logical_devices(resources.gpus)
    if len(local) > 1:
        return Devices(
            tf.distribute.MirroredStrategy(local), WorkerShard(), f"{len(local)} x {kind}"
        )
    if tf.config.list_logical_devices("GPU"):
        # It prefetches to a GPU, and keeps to the CPU where the GPUs could no longer be hidden.
        return Devices(tf.distribute.OneDeviceStrategy(local[0]), WorkerShard(), kind)
    return Devices(tf.distribute.get_strategy(), WorkerShard(), kind)


def peak_memory() -> int:
    """Returns the peak bytes used on the first GPU or, without one, by the process."""
    if tf.config.list_logical_devices("GPU"):
        return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
