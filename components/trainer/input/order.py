"""The order of the examples, which depends only on the seed and the step.

The examples are cut into lanes of equal length, each shuffled by itself, and a batch takes the same
number from each. A worker reads only its own lanes, so all take the same number of steps, and 1,
2, 4 or 8 of them make the very same batches.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import tensorflow as tf

from components.core.artifacts.transformed import Shard
from components.core.recipe.training import Resources
from components.core.storage import files
from components.trainer.input import stores
from components.trainer.input.stores import OnDisk, ShardRange
from components.trainer.loop.feed import WorkerShard

_LANES = 8
_OPEN_SHARDS = 2  # For each lane.


@dataclass(frozen=True)
class Records:
    """The shards of one split."""

    folder: str
    shards: list[Shard]

    @property
    def size(self) -> int:
        return sum(shard.examples for shard in self.shards)

    def steps(self, batch_size: int) -> int:
        return math.ceil(self.size / batch_size)

    def part(self, index: int, parts: int) -> tuple[list[ShardRange], int]:
        """Returns one of several equal parts, and its size. An empty one is given a record."""
        first, last = self.size * index // parts, self.size * (index + 1) // parts
        starts = accumulate((shard.examples for shard in self.shards), initial=0)
        pieces = []
        for shard, start in zip(self.shards, starts, strict=False):
            begin, end = max(first, start), min(max(last, first + 1), start + shard.examples)
            if begin < end:
                path = files.join(self.folder, shard.path)
                pieces.append(ShardRange(path, begin - start, end - begin, shard.mask))
        return pieces, last - first

    def fitting_cache(self, worker: WorkerShard) -> str:
        sizes = sum(s.bytes for s in self.shards), sum(s.pixels for s in self.shards)
        return stores.fitting_cache(*(size / worker.count for size in sizes))


def shuffled_batches(
    records: Records,
    batch_size: int,
    worker: WorkerShard,
    *,
    seed: int,
    start: int,
    buffer: int,
    resources: Resources,
) -> tuple[tf.data.Dataset, OnDisk]:
    """Endless batches of this worker's (example, weight) from step `start`, and their store.

    Every `records.steps(batch_size)` steps hold each example once with weight 1.
    """
    lanes = math.lcm(worker.count, math.gcd(batch_size, _LANES))
    mine = range(lanes * worker.index // worker.count, lanes * (worker.index + 1) // worker.count)
    steps, per_lane = records.steps(batch_size), batch_size // lanes
    by_lane, sizes = zip(*(records.part(lane, lanes) for lane in mine), strict=True)
    firsts = list(accumulate(map(len, by_lane), initial=0))
    cache = records.fitting_cache(worker) if resources.cache == "auto" else resources.cache
    store = stores.STORES[cache]([piece for pieces in by_lane for piece in pieces])

    def lane(epoch: tf.Tensor, n: tf.Tensor) -> tf.data.Dataset:
        stream = 2 * (epoch * lanes + mine.start + n)
        pieces = tf.data.Dataset.range(tf.gather(_long(firsts), n), tf.gather(_long(firsts), n + 1))
        pieces = _shuffled(pieces, firsts[-1], seed, stream)
        mixed = pieces.interleave(store.piece, cycle_length=_OPEN_SHARDS)
        mixed = _shuffled(mixed, max(buffer // lanes, 1), seed, stream + 1)
        padded = _padded(mixed, tf.gather(_long(sizes), n), steps * per_lane)
        return padded.batch(per_lane, drop_remainder=True)

    def epoch(number: tf.Tensor) -> tf.data.Dataset:
        reads = min(resources.parallel_reads or len(mine), len(mine))
        return tf.data.Dataset.range(len(mine)).interleave(
            lambda n: lane(number, n),
            cycle_length=len(mine),
            num_parallel_calls=reads if cache == "none" else None,
        )

    batches = tf.data.Dataset.counter(start // steps).flat_map(epoch)
    batches = batches.batch(len(mine), drop_remainder=True).skip(start % steps)
    return batches.map(lambda *both: tuple(tf.reshape(part, [-1]) for part in both)), store


def each_once(
    records: Records, batch_size: int, worker: WorkerShard
) -> tuple[tf.data.Dataset, OnDisk]:
    """Batches of this worker's (example, weight) in stored order, and their store."""
    pieces, size = records.part(worker.index, worker.count)
    # A few records of each shard are kept, or each pass over them would read all the others too.
    is_sparse = all(piece.mask and 2 * sum(piece.mask) < len(piece.mask) for piece in pieces)
    store = stores.RecordsInMemory(pieces) if is_sparse else OnDisk(pieces)
    mine = worker.of(batch_size)
    return _padded(store.in_order(), size, records.steps(batch_size) * mine).batch(mine), store


def _long(values: object) -> tf.Tensor:
    return tf.constant(values, tf.int64)


def _padded(examples: tf.data.Dataset, real: tf.Tensor | int, length: int) -> tf.data.Dataset:
    """Repeats examples to fill `length`, and pairs each with its weight: 0 for a repeat."""
    weights = tf.cast(tf.range(length, dtype=tf.int64) < real, tf.float32)
    return tf.data.Dataset.zip(examples.repeat(), tf.data.Dataset.from_tensor_slices(weights)).take(
        length
    )


def _shuffled(
    dataset: tf.data.Dataset, buffer: int, seed: int, stream: tf.Tensor
) -> tf.data.Dataset:
    # The op itself, because `Dataset.shuffle` mixes in TensorFlow's global seed.
    spec = dataset.element_spec
    variant = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        buffer_size=buffer,
        seed=seed + 1,
        seed2=stream,
        output_types=[spec.dtype],
        output_shapes=[spec.shape],
        reshuffle_each_iteration=False,
    )
    return tf.data.experimental.from_variant(variant, spec)
