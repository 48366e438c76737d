"""The Embedder's work: computes the embeddings that are missing, and indexes all of them.

An embedding is kept under the image's content, its box, and the backbone's weights and size. The
examples that the gate judges are embedded from their originals, as the served model reads them. The
others come from Transform's smaller copies, and are stored as float16. A model of good parts takes
every example as the served model would, in float32, since a distance would show the noise of int8.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from components.core.artifacts import embeddings, transformed
from components.core.artifacts.embeddings import Embeddings, FeatureGroup, Precision, Vectors
from components.core.artifacts.manifest import Manifest
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError, count
from components.core.images.geometry import Box, whole
from components.core.inference.held_out import KINDS
from components.core.progress import log
from components.core.recipe.schema import EmbedderSettings
from components.core.recipe.training import Resources
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, parquet, records
from components.embedder import engines, litert
from components.embedder.engines import Runtime
from components.embedder.store import Store

_SHARD_EXAMPLES = 512  # The most that a kill can cost each worker.
_SHARD_WITH_PATCHES = 128  # A worker holds them all, at about 1 MB each.
_CHECK_SAMPLE = 8
# From the best to the worst. An example that is stored in several precisions takes the first.
_PRECISIONS: tuple[Precision, ...] = ("served", "float32", "served_int8", "int8")
_DESCRIPTION = ["key", "split", "group", "path", "digest", "box"]
Source = tuple[bytes, Box]


class _Task(NamedTuple):
    shard: str
    precision: Precision
    keys: dict[int, str]  # By the example's number within the shard.


class EmbeddingPass:
    def __init__(
        self,
        examples: str,
        transformed_examples: str,
        settings: EmbedderSettings,
        workspace: str,
        code_folder: str,
        only: Mapping[str, NDArray[np.int64]] | None = None,
        keeps_patches: bool = False,
    ) -> None:
        """`examples` is ExampleGen's artifact, and `transformed_examples` is Transform's.

        With `only`, it takes those examples of each split, by number, and none for the gate.
        """
        self._only = only
        self.seconds = 0.0  # In the backbone.
        self._originals, self._transformed = examples, transformed_examples
        self._data = Transformed.load(transformed_examples)
        if self._data.kind != "images":
            raise InputError("The Embedder is for images, and these examples are feature records.")
        self._store = Store.open(workspace, settings, self._data, code_folder, keeps_patches)

    @cached_property
    def _examples(self) -> pd.DataFrame:
        """A row for each example, in the order of Transform's shards."""
        manifest = Manifest.load(self._originals)
        used = manifest.table.filter(pc.field("status") == "used")
        used = used.select(["split", "shard", "position", "digest", "group", "boxes", "path"])
        tables = []
        for split in self._data.shards:
            images = used.filter(pc.field("split") == split)
            images = images.sort_by([("shard", "ascending"), ("position", "ascending")])
            for batch in images.to_batches(1 << 14):
                tables.append(pd.DataFrame(self._rows(batch), columns=[*_DESCRIPTION, "source"]))
        table = pd.concat(tables, ignore_index=True)
        table = table.assign(number=table.groupby("source").cumcount())
        if self._only is None:
            # A patch's distance from good would show the noise of int8 and of Transform's JPEGs.
            is_served = (table.split == manifest.held_out) | self._store.keeps_patches
            return table.assign(as_served=is_served)
        parts = (table[table.split == split].iloc[rows] for split, rows in self._only.items())
        return pd.concat(parts, ignore_index=True).assign(as_served=False)

    def _rows(self, images: pa.RecordBatch) -> Iterator[tuple[str, ...]]:
        for image in images.to_pylist():
            boxes = [Box(**box) for box in image["boxes"]] if self._data.cuts_boxes else []
            for box in boxes or [whole("")]:
                key = embeddings.example_key(image["digest"], box)
                group = image["group"] or image["digest"]
                yield (
                    key,
                    image["split"],
                    group,
                    image["path"],
                    image["digest"],
                    box.text,
                    image["shard"],
                )

    def _with_stored_places(self) -> pd.DataFrame:
        """Returns the examples, each with the `shard` and `row` of a usable embedding, or none."""
        stored, as_served = self._store.contents(), litert.as_served(self._store)
        if self._store.settings.model.embeddings == "float32":
            stored = stored[~stored.precision.str.endswith("int8")]
        order = [as_served, *_PRECISIONS]
        best = stored.sort_values("precision", key=lambda p: p.map(order.index), kind="stable")
        table = self._examples.merge(best.drop_duplicates("key"), "left", "key")
        return table.assign(
            shard=table.shard.where(~table.as_served | (table.precision == as_served))
        )

    @cached_property
    def missing(self) -> pd.DataFrame:
        table = self._with_stored_places()
        # The gate's first, so that a copy of one of its examples in another split shares that one.
        ordered = table[table.shard.isna()].sort_values("as_served", ascending=False, kind="stable")
        return ordered.drop_duplicates("key")

    def compute(self, workers: Workers, resources: Resources, threads: int | None = None) -> None:
        """Adds the missing embeddings to the store."""
        with engines.in_use(resources):
            runtime = None
            if not (self.missing.empty and litert.is_chosen(self._store)):
                before = litert.as_served(self._store)
                runtime = engines.choose(self._store, resources, threads, self._sample)
                if litert.as_served(self._store) != before:
                    del self.missing  # The gate's examples are embedded by the engine that serves.
            reused = len(self._examples) - self._examples.key.isin(self.missing.key).sum()
            if reused:
                unit = self._store.preprocessing.unit[:-1]
                log.info("Reusing the embeddings of %s.", count(reused, unit))
                workers = workers.for_update()
            if runtime:
                for as_served, rows in self.missing.groupby("as_served"):
                    precision = litert.as_served(self._store) if as_served else runtime.precision
                    self._embed(rows, precision, runtime, workers)

    def _sample(self) -> list[Source]:
        """Returns a few training examples, from several shards where there are several."""
        shards = self._data.shards["train"][:_CHECK_SAMPLE]
        paths = [files.join(self._transformed, shard.path) for shard in shards]
        each = -(-_CHECK_SAMPLE // len(paths))
        return [source for path in paths for source in islice(_stored_images(path), each)]

    def _embed(
        self, rows: pd.DataFrame, precision: Precision, runtime: Runtime, workers: Workers
    ) -> None:
        is_served = precision.startswith("served")
        folder = self._originals if is_served else self._transformed
        size = _SHARD_WITH_PATCHES if self._store.keeps_patches else _SHARD_EXAMPLES
        tasks = [
            _Task(files.join(folder, source), precision, dict(chunk))
            for source, own in rows.groupby("source")
            for chunk in in_chunks(list(zip(own.number, own.key, strict=True)), size)
        ]
        started, unit = time.perf_counter(), self._store.preprocessing.unit
        is_for_gate = is_served and not self._store.keeps_patches
        title = "Embedding for the gate" if is_for_gate else "Embedding"
        workers.map(title, partial(_embed_task, runtime), tasks, [len(task.keys) for task in tasks])
        self.seconds += (seconds := time.perf_counter() - started)
        log.info(
            "Embedded %s%s in %s on %s, at %.1f a second.",
            count(len(rows), unit[:-1]),
            " for the gate," * is_for_gate,
            runtime.precision,
            runtime.device,
            len(rows) / seconds,
        )

    @property
    def groups(self) -> list[FeatureGroup]:
        return self._store.groups()

    def reader(self, split: str) -> Callable[[NDArray[np.int64]], Vectors]:
        """Returns a function from the numbers of a split's examples to their stored embeddings."""
        table = self._with_stored_places()
        rows = table[table.split == split].astype({"row": int})
        return lambda numbers: embeddings.read_vectors(self._store.folder, rows.iloc[numbers])

    def save(self, folder: str, run: str = "") -> int:
        """Writes the artifact, and returns the number of examples whose embedding is new."""
        is_new, table = self._examples.key.isin(self.missing.key), self._with_stored_places()
        shards, shapes = list(table.shard.unique()), self._store.patch_shapes()
        for shard in [*shards, *(embeddings.PATCHES + shard for shard in shards if shapes)]:
            files.link(files.join(self._store.folder, shard), files.join(folder, shard))
        litert.link(self._store, folder)
        index = table[[*_DESCRIPTION, "shard", "source", "number"]].assign(
            row=table.row.astype(int), is_new=is_new
        )
        parquet.write(files.join(folder, embeddings.INDEX), pa.Table.from_pandas(index))
        Embeddings(
            backbone=self._store.name,
            width=int(table.width.iloc[0]),
            groups=self.groups,
            patches=shapes,
            statistics=self._store.statistics,
            run=run,
        ).save(folder)
        return int(is_new.sum())


def _stored_images(shard: str) -> Iterator[Source]:
    for record in records.read(shard):
        yield records.parse(record)[transformed.IMAGE][0], whole("")


def _embed_task(runtime: Runtime, task: _Task) -> None:
    sources = _stored_images(task.shard)
    if task.precision.startswith("served"):
        originals = KINDS["images"].examples(task.shard, runtime.store.preprocessing)
        sources = ((example.content, example.box or whole("")) for example in originals)
    numbered = enumerate(islice(sources, max(task.keys) + 1))
    wanted = (source for number, source in numbered if number in task.keys)
    runtime.add([task.keys[number] for number in sorted(task.keys)], wanted, task.precision)
