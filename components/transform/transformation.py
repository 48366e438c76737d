"""Transform's work: a shard of examples for each shard of source images, in one pass."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from components import digests, files, records
from components.errors import InputError
from components.example_gen.manifest import FILE as MANIFEST
from components.example_gen.manifest import Manifest
from components.example_gen.source_record import SourceRecord
from components.recipe.data import SPLITS
from components.recipe.schema import Cutting
from components.stage.workers import Workers
from components.transform import statistics, transformed
from components.transform.cutting import cut
from components.transform.transformed import Shard, Transformed


class _Done(NamedTuple):
    shard: Shard
    digest: str
    labels: Counter[str]
    moments: statistics.Moments
    rows: pa.Table  # Per source image, so that statistics can be had for any subset of them.


def transform(source: str, target: str, cutting: Cutting, workers: Workers) -> Transformed:
    manifest = Manifest.load(source)
    overview = manifest.overview
    cuts_boxes = overview.cuts_boxes if cutting.mode == "auto" else cutting.mode == "boxes"
    if cutting.mode == "boxes" and not len(manifest.table["boxes"].combine_chunks().flatten()):
        raise InputError("crop.mode is boxes, but no image has a box. Use crop.mode: whole.")
    names = {split: found for split in SPLITS if (found := manifest.shards(split))}
    if "train" not in names:
        raise InputError("No image is in the train split.")
    tasks = [name for found in names.values() for name in found]
    sizes = Counter(manifest.table["shard"].to_pylist())
    work = partial(_transform_shard, source, target, cuts_boxes, cutting.short_side)
    results = workers.map("Cutting and shrinking", work, tasks, [sizes[name] for name in tasks])
    done = dict(zip(tasks, results, strict=True))

    with files.writing(files.join(target, MANIFEST)) as file:
        pq.write_table(pa.concat_tables(result.rows for result in results), file)
    summary = Transformed(
        digest=digests.of_values(
            {s: [done[name].digest for name in found] for s, found in names.items()}
        ),
        classes=overview.classes,
        class_names=overview.class_names,
        cuts_boxes=cuts_boxes,
        short_side=cutting.short_side,
        shards={split: [done[name].shard for name in found] for split, found in names.items()},
        class_counts={
            s: dict(sum((done[name].labels for name in found), Counter[str]()))
            for s, found in names.items()
        },
        statistics=statistics.summarize(
            statistics.combine(done[name].moments for name in names["train"])
        ),
    )
    summary.save(target)
    return summary


def _transform_shard(
    source: str, target: str, cuts_boxes: bool, short_side: int | None, name: str
) -> _Done:
    labels: Counter[str] = Counter()
    digest = hashlib.sha256()
    rows: list[dict[str, Any]] = []
    moments: list[statistics.Moments] = []
    size = 0

    def examples() -> Iterator[bytes]:
        nonlocal size
        for image in map(SourceRecord.parse, records.read(files.join(source, name))):
            boxes = image.examples(cuts_boxes)
            counts = []
            for box, (picture, jpeg) in zip(
                boxes, cut(image.image, boxes, short_side), strict=True
            ):
                counts.append(statistics.histogram(picture))
                record = records.serialize(
                    {
                        transformed.IMAGE: [jpeg],
                        transformed.HEIGHT: [picture.height],
                        transformed.WIDTH: [picture.width],
                        transformed.LABEL: [box.label],
                        transformed.PATH: [image.path],
                    }
                )
                labels[box.label] += 1
                digest.update(jpeg + box.label.encode())
                size += len(record)
                yield record
            moments.append(statistics.moments(sum(counts[1:], counts[0])))
            place = {"path": image.path, "digest": image.digest, "shard": name}
            rows.append({**place, "examples": len(boxes), **moments[-1]._asdict()})

    records.write(files.join(target, name), examples())
    total = statistics.combine(moments)
    shard = Shard(path=name, examples=labels.total(), bytes=size, pixels=total.pixels)
    return _Done(shard, digest.hexdigest(), labels, total, pa.Table.from_pylist(rows))
