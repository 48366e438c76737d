"""Transform's work on feature records: their statistics. The model scales, so they stay raw."""

import json
from collections.abc import Mapping
from functools import partial, reduce
from itertools import islice

import numpy as np

from components.core import digests
from components.core.artifacts import ranges
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.ranges import Range, Ranges
from components.core.artifacts.transformed import Shard, Transformed
from components.core.errors import InputError
from components.core.features.values import DIGEST, Feature, items_of
from components.core.recipe.data import SPLITS
from components.core.registry import seen
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.core.storage import files, records

_RECORDS_AT_ONCE = 512


def transform(
    manifest: Manifest,
    source: str,
    target: str,
    workers: Workers,
    previous: SealedArtifact | None = None,
) -> None:
    rows = manifest.table.to_pylist()
    shards: dict[str, list[Shard]] = {split: [] for split in SPLITS}
    for row in rows:
        files.link(files.join(source, row["shard"]), files.join(target, row["shard"]))
        info = files.info(files.join(target, row["shard"]))
        shard = Shard(path=row["shard"], examples=row["records"], bytes=info.size if info else 0)
        shards[row["split"]].append(shard)
    if not shards["train"]:
        raise InputError("No record is in the train split.")
    profiles = manifest.overview.features
    numeric = {
        name: profile.feature
        for name, profile in profiles.items()
        if profile.feature.dtype != "string" and not profile.mismatch
    }
    work = partial(_ranges_of_shard, target, numeric, previous)
    paths, sizes = zip(*((shard.path, shard.examples) for shard in shards["train"]), strict=True)
    by_shard = workers.results("Finding minima and maxima", work, paths, sizes)
    summary = Transformed(
        kind="records",
        digest=digests.of_values([(row["split"], row["digest"]) for row in rows]),
        source=manifest.digest,
        shards={split: own for split, own in shards.items() if own},
        features=profiles,
        reading=manifest.overview.reading,
        ranges=reduce(ranges.merge, by_shard),
    )
    summary.save(target)


def _ranges_of_shard(
    folder: str, features: Mapping[str, Feature], previous: SealedArtifact | None, shard: str
) -> Ranges:
    """Computes one shard's ranges, and stores them so that a later run can reuse them."""
    stem = digests.of_values(shard, {key: str(feature) for key, feature in features.items()})
    name, hashes = f"ranges/{stem}.json", f"{seen.TRAINED_ON}/{stem}.npy"
    if previous and previous.has(name) and previous.has(hashes):
        previous.link([name, hashes], folder)
        return {n: Range(**r) for n, r in files.read_json(files.join(folder, name)).items()}
    merged: Ranges = {}
    trained_on: list[str] = []
    stream = map(records.parse, records.read(files.join(folder, shard)))
    while batch := list(islice(stream, _RECORDS_AT_ONCE)):
        trained_on += [record[DIGEST][0].decode() for record in batch]
        part = {
            key: Range.of(np.concatenate([items_of(record, key, feature) for record in batch]))
            for key, feature in features.items()
        }
        merged = ranges.merge(merged, part)
    seen.save_trained_on(folder, seen.hashes(trained_on), stem)
    stored = {key: value.model_dump() for key, value in merged.items()}
    files.write(files.join(folder, name), json.dumps(stored).encode())
    return merged
