"""Transform's work on images: a shard of examples for each shard of sources, in one pass.

Its manifest has a row per source image. From those rows come the statistics of any set of images,
and the place of each image's examples, so that a later run cuts only the new ones.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components.core import digests
from components.core.artifacts import ranges, statistics, transformed
from components.core.artifacts.manifest import FILE as MANIFEST
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.source_record import SourceRecord
from components.core.artifacts.transformed import Shard, Transformed
from components.core.errors import InputError
from components.core.recipe.data import SPLITS
from components.core.recipe.schema import TransformSettings
from components.core.registry import seen
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.core.storage import files, parquet, records
from components.transform import shape
from components.transform.cutting import cut

# Raise it when the same image and settings give other examples than before.
CODE_VERSION = 1

_CHANNELS = pa.list_(pa.int64())
_ROWS = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "shard", "content")),
        *((name, pa.int64()) for name in ("first", "bytes", "pixels")),
        ("labels", pa.list_(pa.string())),
        *((name, _CHANNELS) for name in ("sums", "squares", "lowest", "highest")),
        ("numbers", pa.list_(pa.float64())),
    ]
)
Row = dict[str, Any]


class _Settings(NamedTuple):  # Its repr is stored, so its name and fields must stay.
    cuts_boxes: bool
    short_side: int | None
    numbers: list[str]  # The columns whose range is wanted.
    version: int = CODE_VERSION


class _Task(NamedTuple):
    shard: str
    keys: list[str]
    earlier: dict[str, Row]  # The rows of those that have been cut before.


def transform(
    manifest: Manifest,
    source: str,
    target: str,
    wanted: TransformSettings,
    workers: Workers,
    previous: SealedArtifact | None = None,
) -> None:
    overview = manifest.overview
    cuts_boxes = overview.cuts_boxes if wanted.mode == "auto" else wanted.mode == "boxes"
    if wanted.mode == "boxes" and not len(manifest.table["boxes"].combine_chunks().flatten()):
        raise InputError("crop.mode is boxes, but no image has a box. Use crop.mode: whole.")
    if not manifest.shards("train"):
        raise InputError("No image is in the train split.")
    numbers = sorted(n for n, p in overview.features.items() if p.feature.dtype == "float32")
    used = manifest.table.filter(pc.field("status") == "used")
    train = used.filter(pc.field("split") == "train")
    sizes = shape.example_sizes(train, cuts_boxes)
    aspect = shape.aspect(sizes, wanted.longest_aspect)
    settings = _Settings(cuts_boxes, wanted.short_side_at(aspect), numbers)
    used = used.sort_by([("shard", "ascending"), ("position", "ascending")])
    earlier = _earlier_rows(previous, settings)
    whole = set(earlier["shard"].unique().to_pylist())
    kept, tasks = [], []
    for shard, members in _by_shard(used.select(["shard", "key"])).items():
        if shard not in whole:
            known = earlier.filter(pc.is_in(earlier["key"], members["key"].combine_chunks()))
            by_key = {row["key"]: row for row in known.to_pylist()}
            tasks.append(_Task(shard, members["key"].to_pylist(), by_key))
        elif previous:
            previous.link([shard], target)
            kept.append(shard)
    work = partial(_transform_shard, source, target, previous.folder if previous else "", settings)
    workers = workers.for_update() if previous else workers
    done = workers.map("Cutting and shrinking", work, tasks, [len(task.keys) for task in tasks])
    linked = earlier.filter(pc.is_in(earlier["shard"], pa.array(kept, pa.string())))
    rows = pa.concat_tables([linked, *done]).sort_by(
        [("shard", "ascending"), ("first", "ascending")]
    )
    labelled = rows.replace_schema_metadata({"settings": ascii(settings)})
    parquet.write(files.join(target, MANIFEST), labelled)
    seen.save_files(target, manifest)
    seen.save_trained_on(target, seen.hashes(parquet.values(train["digest"])))
    summary = _summary(manifest, rows, settings)
    height, width = np.median(sizes, axis=0).round().astype(int).tolist()
    summary.aspect, summary.usual_size = aspect, (height, width)
    summary.save(target)


def _by_shard(rows: pa.Table) -> dict[str, pa.Table]:
    """Slices a table that is sorted by shard into a table for each shard."""
    slices, start = {}, 0
    for entry in rows["shard"].value_counts().to_pylist():
        slices[entry["values"]] = rows.slice(start, entry["counts"])
        start += entry["counts"]
    return slices


def _earlier_rows(previous: SealedArtifact | None, settings: _Settings) -> pa.Table:
    if not previous or not previous.has(MANIFEST):
        return _ROWS.empty_table()
    rows = parquet.read(previous.path(MANIFEST))
    if rows.schema.metadata.get(b"settings") != ascii(settings).encode():
        return _ROWS.empty_table()
    whole = [shard for shard in rows["shard"].unique().to_pylist() if previous.has(shard)]
    return rows.filter(pc.is_in(rows["shard"], pa.array(whole, pa.string()))).cast(_ROWS)


def _summary(manifest: Manifest, rows: pa.Table, settings: _Settings) -> Transformed:
    by_shard = _by_shard(rows)
    names = {split: paths for split in SPLITS if (paths := manifest.shards(split))}
    by_split = {s: pa.concat_tables(by_shard[n] for n in paths) for s, paths in names.items()}

    def shard(name: str) -> Shard:
        part = by_shard[name]
        sizes = {column: pc.sum(part[column]).as_py() for column in ("bytes", "pixels")}
        return Shard(path=name, examples=len(pc.list_flatten(part["labels"])), **sizes)

    def matrix(column: str) -> Any:
        train = by_split["train"]
        return pc.list_flatten(train[column]).to_numpy().reshape(len(train), -1)

    total = statistics.Moments(
        pc.sum(by_split["train"]["pixels"]).as_py(),
        matrix("sums").sum(axis=0).tolist(),
        matrix("squares").sum(axis=0).tolist(),
        matrix("lowest").min(axis=0).tolist(),
        matrix("highest").max(axis=0).tolist(),
    )
    table = manifest.table
    return Transformed(
        digest=digests.of_values({s: parquet.values(t["content"]) for s, t in by_split.items()}),
        source=manifest.digest,
        shards={split: list(map(shard, paths)) for split, paths in names.items()},
        features=manifest.overview.features,
        ranges={
            name: ranges.Range.of(matrix("numbers")[:, place])
            for place, name in enumerate(settings.numbers)
        },
        classes=manifest.overview.classes,
        class_names=manifest.overview.class_names,
        cuts_boxes=settings.cuts_boxes,
        short_side=settings.short_side,
        bit_depth=manifest.overview.bit_depth,
        has_16_bits="peak" in table.column_names and table["peak"].null_count < len(table),
        rendering=manifest.overview.rendering,
        is_rendered=manifest.overview.is_rendered,
        voc_origin=manifest.overview.voc_origin,
        box_reading=manifest.overview.box_reading,
        rename=manifest.overview.rename,
        class_counts={
            split: dict(sorted(Counter(parquet.values(pc.list_flatten(part["labels"]))).items()))
            for split, part in by_split.items()
        },
        statistics=statistics.summarize(total),
    )


def _transform_shard(
    source: str, target: str, previous: str, settings: _Settings, task: _Task
) -> pa.Table:
    rows: list[Row] = []

    def examples() -> Iterator[bytes]:
        copies, first = records.RecordCopier(), 0
        for key, record in zip(
            task.keys, records.read(files.join(source, task.shard)), strict=True
        ):
            row, made = task.earlier.get(key), []
            if row:
                path = files.join(previous, row["shard"])
                made = copies.at(records.Place(path, row["first"], len(row["labels"])))
            if not row or not made:
                row, made = _cut(SourceRecord.parse(record), settings, source)
            rows.append({**row, "key": key, "shard": task.shard, "first": first})
            first += len(made)
            yield from made

    records.write(files.join(target, task.shard), examples())
    return pa.Table.from_pylist(rows, _ROWS)


def _cut(image: SourceRecord, settings: _Settings, source: str) -> tuple[Row, list[bytes]]:
    boxes = image.examples(settings.cuts_boxes)
    targets = records.serialize(image.targets)
    content, counts, made = hashlib.sha256(targets), [], []
    parts = cut(image, boxes, settings.short_side, source)
    for box, (picture, jpeg) in zip(boxes, parts, strict=True):
        counts.append(statistics.histogram(picture))
        content.update(jpeg + box.label.encode())
        features: dict[str, records.Values] = {
            transformed.IMAGE: [jpeg],
            transformed.HEIGHT: [picture.height],
            transformed.WIDTH: [picture.width],
            transformed.LABEL: [box.label],
            transformed.PATH: [image.path],
            transformed.TARGETS: [targets] if targets else [],
        }
        made.append(records.serialize(features))
    row = {
        "content": content.hexdigest()[:16],
        "bytes": sum(map(len, made)),
        "labels": [box.label for box in boxes],
        "numbers": [image.targets.get(name, [np.nan])[0] for name in settings.numbers],
        **statistics.moments(sum(counts[1:], counts[0]))._asdict(),
    }
    return row, made
