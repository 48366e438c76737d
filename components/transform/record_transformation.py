"""Transform's work on feature records: their statistics. The model scales, so they stay raw."""

import json
from collections.abc import Mapping
from functools import partial
from itertools import islice

import numpy as np

from components import digests, files, records, seen
from components.errors import InputError
from components.example_gen.manifest import Manifest
from components.features.values import DIGEST, Feature, items_of
from components.recipe.data import SPLITS
from components.recipe.schema import Cutting
from components.stage.sealing import Previous
from components.stage.workers import Workers
from components.transform import ranges
from components.transform.ranges import Range, Ranges
from components.transform.transformed import Shard, Transformed

_RECORDS_AT_ONCE = 512


def transform(
    manifest: Manifest,
    source: str,
    target: str,
    cutting: Cutting,
    workers: Workers,
    previous: Previous | None = None,
) -> Transformed:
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
        if profile.feature.dtype != "string" and not profile.stray
    }
    summary = Transformed(
        kind="records",
        digest=digests.of_values([(row["split"], row["digest"]) for row in rows]),
        source=manifest.digest,
        shards={split: found for split, found in shards.items() if found},
        features=profiles,
        reading=manifest.overview.reading,
        ranges=workers.combine(
            "Finding minima and maxima",
            partial(_ranges_of_shard, target, numeric, previous),
            ranges.merge,
            [shard.path for shard in shards["train"]],
            [shard.examples for shard in shards["train"]],
        ),
    )
    summary.save(target)
    return summary


def _ranges_of_shard(
    folder: str, features: Mapping[str, Feature], previous: Previous | None, shard: str
) -> Ranges:
    """Kept beside the shards, so that a later run reads only the new ones."""
    stem = digests.of_values(shard, {key: str(feature) for key, feature in features.items()})
    name, hashes = f"ranges/{stem}.json", f"{seen.TRAINED_ON}/{stem}.npy"
    if previous and previous.has(name) and previous.has(hashes):
        previous.link([name, hashes], folder)
        return {n: Range(**r) for n, r in files.read_json(files.join(folder, name)).items()}
    found: Ranges = {}
    trained_on: list[str] = []
    stream = map(records.parse, records.read(files.join(folder, shard)))
    while batch := list(islice(stream, _RECORDS_AT_ONCE)):
        trained_on += [record[DIGEST][0].decode() for record in batch]
        part = {
            key: Range.of(np.concatenate([items_of(record, key, feature) for record in batch]))
            for key, feature in features.items()
        }
        found = ranges.merge(found, part)
    seen.save_trained_on(folder, seen.hashes(trained_on), stem)
    stored = {key: value.model_dump() for key, value in found.items()}
    files.write(files.join(folder, name), json.dumps(stored).encode())
    return found
