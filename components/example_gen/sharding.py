"""Divides images into shards. Those that shared one before stay together, so it can be reused."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from components.core import digests
from components.core.stage.workers import chunk_size, in_chunks
from components.example_gen.item import Item

_SHARD_BYTES = 128 << 20
# Shards of under half the usual size that a split may have before they are merged.
_MOST_SMALL = 8


def plan(
    split: str, items: list[Item], earlier: Mapping[str, tuple[str, int]]
) -> Iterator[tuple[str, list[Item]]]:
    """Yields each shard's name, which is a digest of its records, and its members in order."""
    kept: dict[str, list[tuple[int, Item]]] = defaultdict(list)
    new = []
    for item in items:
        if place := earlier.get(item.key or ""):
            kept[place[0]].append((place[1], item))
        else:
            new.append(item)
    shards = [
        [item for _, item in sorted(members, key=lambda member: member[0])]
        for _, members in sorted(kept.items())
    ]
    # In the order of their digests, which mixes the classes.
    new.sort(key=lambda item: item.digest or "")
    usual = chunk_size(len(items))
    shards += _capped(in_chunks(new, usual))
    small = [s for s in shards if 2 * len(s) < usual and 2 * _bytes(s) < _SHARD_BYTES]
    if len(small) > _MOST_SMALL:
        merged = in_chunks([item for shard in small for item in shard], usual)
        shards = [s for s in shards if not any(s is other for other in small)] + _capped(merged)
    for shard in shards:
        name = digests.of_values([item.key for item in shard])[:16]
        yield f"Split-{split}/{name}.tfrecord", shard


def _bytes(items: list[Item]) -> int:
    return sum(item.size for item in items)


def _capped(chunks: list[list[Item]]) -> list[list[Item]]:
    shards: list[list[Item]] = []
    for chunk in chunks:
        size = _SHARD_BYTES
        for item in chunk:
            if size + item.size > _SHARD_BYTES:
                shards.append([])
                size = 0
            shards[-1].append(item)
            size += item.size
    return shards
