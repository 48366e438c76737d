"""Which record comes when: a function of the seed and the step, on any number of workers.

The records are cut into lanes of equal length, each shuffled by itself, and a batch takes the same
number from each. A worker reads only its own lanes, so all take the same number of steps, and 1,
2, 4 or 8 of them make the very same batches.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import psutil
import tensorflow as tf

from components import files
from components.recipe.training import Resources
from components.trainer.loop.feed import Share
from components.transform.transformed import Shard

_LANES = 8
_OPEN_SHARDS = 2  # For each lane.
_READ_BUFFER = 1 << 20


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

    def pieces(self, part: int, parts: int) -> list[tuple[str, int, int]]:
        """The file, records to skip and records to take, for one of several equal parts."""
        first, last = self.size * part // parts, self.size * (part + 1) // parts
        starts = accumulate((shard.examples for shard in self.shards), initial=0)
        found = []
        for shard, start in zip(self.shards, starts, strict=False):
            begin, end = max(first, start), min(last, start + shard.examples)
            if begin < end:
                found.append((files.join(self.folder, shard.path), begin - start, end - begin))
        return found

    def filler(self) -> list[tuple[str, int, int]]:
        return [(files.join(self.folder, self.shards[0].path), 0, 1)]


def _read(path: tf.Tensor, skip: tf.Tensor, take: tf.Tensor) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER).skip(skip).take(take)


def _columns(pieces: list[tuple[str, int, int]]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    paths, skips, takes = zip(*pieces, strict=True)
    return tf.constant(paths), tf.constant(skips, tf.int64), tf.constant(takes, tf.int64)


def _in_order(pieces: list[tuple[str, int, int]]) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(_columns(pieces)).flat_map(_read)


def _padded(records: tf.data.Dataset, real: tf.Tensor | int, length: int) -> tf.data.Dataset:
    """Repeats records to fill `length`, and pairs each with its weight: 0 for a repeat."""
    weights = tf.cast(tf.range(length, dtype=tf.int64) < real, tf.float32)
    return tf.data.Dataset.zip(
        records.repeat(), tf.data.Dataset.from_tensor_slices(weights).take(length)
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


def _fits_in_memory(records: Records, share: Share, resources: Resources) -> bool:
    if resources.cache is not None:
        return resources.cache
    return sum(shard.bytes for shard in records.shards) / share.count < free_memory() / 4


def free_memory() -> int:
    """Bytes that this process may still take, which in a container are fewer than the node's."""
    limit = "/sys/fs/cgroup/memory.max"
    cap = files.read(limit).strip() if files.info(limit) else b"max"
    free = int(psutil.virtual_memory().available)
    return min(free, int(cap) - psutil.Process().memory_info().rss) if cap.isdigit() else free


def shuffled_batches(
    records: Records,
    batch_size: int,
    share: Share,
    *,
    seed: int,
    start: int,
    buffer: int,
    resources: Resources,
) -> tf.data.Dataset:
    """Endless batches of this worker's (record, weight), from step `start`.

    Every `records.steps(batch_size)` steps hold each record once with weight 1.
    """
    lanes = math.lcm(share.count, math.gcd(batch_size, _LANES))
    mine = range(lanes * share.index // share.count, lanes * (share.index + 1) // share.count)
    steps, per_lane = records.steps(batch_size), batch_size // lanes
    by_lane = [records.pieces(lane, lanes) for lane in mine]
    sizes = tf.constant([sum(take for _, _, take in found) for found in by_lane], tf.int64)
    by_lane = [found or records.filler() for found in by_lane]
    pieces = [piece for found in by_lane for piece in found]
    firsts = tf.constant(list(accumulate(map(len, by_lane), initial=0)), tf.int64)
    paths, skips, takes = _columns(pieces)
    offsets = tf.cumsum(takes, exclusive=True)
    memory = None
    if _fits_in_memory(records, share, resources):
        memory = _in_order(pieces).batch(tf.reduce_sum(takes)).get_single_element()

    def piece(n: tf.Tensor) -> tf.data.Dataset:
        if memory is None:
            return _read(paths[n], skips[n], takes[n])
        return tf.data.Dataset.from_tensor_slices(memory[offsets[n] : offsets[n] + takes[n]])

    def lane(epoch: tf.Tensor, n: tf.Tensor) -> tf.data.Dataset:
        stream = epoch * lanes + mine.start + n
        order = _shuffled(
            tf.data.Dataset.range(firsts[n], firsts[n + 1]), len(pieces), seed, 2 * stream
        )
        mixed = order.interleave(piece, cycle_length=_OPEN_SHARDS)
        mixed = _shuffled(mixed, max(buffer // lanes, 1), seed, 2 * stream + 1)
        return _padded(mixed, sizes[n], steps * per_lane).batch(per_lane, drop_remainder=True)

    def epoch(number: tf.Tensor) -> tf.data.Dataset:
        reads = resources.parallel_reads and min(resources.parallel_reads, len(mine))
        return tf.data.Dataset.range(len(mine)).interleave(
            lambda n: lane(number, n),
            cycle_length=len(mine),
            num_parallel_calls=reads or (tf.data.AUTOTUNE if memory is None else None),
            deterministic=True,
        )

    batches = (
        tf.data.Dataset.counter(start // steps)
        .flat_map(epoch)
        .batch(len(mine), drop_remainder=True)
    )
    return batches.skip(start % steps).map(lambda r, w: (tf.reshape(r, [-1]), tf.reshape(w, [-1])))


def each_once(records: Records, batch_size: int, share: Share) -> tf.data.Dataset:
    """This worker's (record, weight) in stored order, padded to whole batches."""
    pieces = records.pieces(share.index, share.count)
    length = records.steps(batch_size) * batch_size // share.count
    return _padded(
        _in_order(pieces or records.filler()), sum(take for _, _, take in pieces), length
    )
