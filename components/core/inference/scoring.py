"""A model's predictions for each held-out example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.inference.held_out import KINDS, Example, named_apart
from components.core.inference.predictions import (
    FAMILIARITY,
    ByExample,
    as_batch,
    by_example,
    decided,
)
from components.core.inference.tasks import TASKS
from components.core.registry import seen
from components.core.stage.workers import Workers
from components.core.storage import files, parquet

if TYPE_CHECKING:
    from components.core.inference.served import ServedModel


@dataclass(frozen=True)
class Scored:
    """A model's predictions: a table for each output, with the column `trained_on`."""

    card: ModelCard
    tables: dict[str, pd.DataFrame]
    raw: ByExample = field(default_factory=dict)
    computed: int = 0  # How many examples went through the model for it.

    def save(self, folder: str) -> None:
        for head in self.card.heads:
            files.write(_file(folder, head), self.tables[head.name].to_parquet(index=False))

    @classmethod
    def load(cls, folder: str, card: ModelCard) -> "Scored":
        return cls(card, {h.name: parquet.read(_file(folder, h)).to_pandas() for h in card.heads})

    def unseen(self, head: Head) -> pd.DataFrame:
        """Returns an output's rows, less those of examples that the model was trained on."""
        return self.tables[head.name].query("not trained_on")

    def head(self, name: str) -> Head:
        return next(head for head in self.card.heads if head.name == name)


def _file(folder: str, head: Head) -> str:
    return files.join(folder, f"predictions{'-' * bool(head.key)}{head.key}.parquet")


def shared_outputs(candidate: ModelCard, other: ModelCard) -> list[tuple[Head, Head]]:
    """Returns the pairs of outputs, one from each model, that predict the same thing."""
    return [
        (own, theirs)
        for own in candidate.heads
        for theirs in other.heads
        if candidate.kind == other.kind
        and (own.name, own.task, own.per_item) == (theirs.name, theirs.task, theirs.per_item)
        and (own.task != "regression" or own.width == theirs.width)
    ]


def score(
    examples: str,
    manifest: Manifest,
    split: str | None,
    model: str,
    candidate: ModelCard,
    workers: Workers,
    loaded: "ServedModel | None" = None,
    known: ByExample | None = None,
) -> Scored:
    """Predicts every example of a split, or of all, with the SavedModel in the folder `model`.

    The `candidate` card decides what an example is, so that every model gets the same ones.
    `loaded` is a model to use in place of the SavedModel, with workers in this process. The
    examples in `known` don't go through the model, which isn't even loaded if that is all of them.
    """
    shards, sizes, card = manifest.shards(split), manifest.shard_sizes, ModelCard.load(model)
    tasks = [
        (path, _part_of(known, path, candidate))
        for path in (files.join(examples, s) for s in shards)
    ]
    work = partial(_score_shard, loaded or model, card, candidate)
    parts = workers.map(
        f"Scoring {split or 'the examples'}", work, tasks, [sizes[shard] for shard in shards]
    )
    trained_on, tables = seen.load_trained_on(extra(model)), {}
    starts = np.cumsum([0, *(number for number, _ in parts)])
    for name in parts[0][1].tables:
        numbered = zip(starts, (part.tables[name] for _, part in parts), strict=False)
        table = pd.concat([t.assign(example=t.example + n) for n, t in numbered], ignore_index=True)
        table = table.assign(trained_on=np.isin(seen.hashes(table.digest), trained_on))
        tables[name] = _with_facts_of_images(table, manifest) if card.kind == "images" else table
    raw = {key: rows for _, part in parts for key, rows in part.raw.items()}
    return Scored(card, tables, raw, sum(part.computed for _, part in parts))


def _with_facts_of_images(table: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """Adds each image's group, by default its digest, and its table's other columns."""
    listed = manifest.table.filter(pc.is_in(pc.field("path"), pa.array(table.path.unique())))
    paths = listed["path"].to_pylist()
    groups = table.path.map(dict(zip(paths, listed["group"].to_pylist(), strict=True)))
    table = table.assign(group=groups.where(groups.notna(), table.digest))
    if "columns" not in listed.column_names:
        return table
    rows = [named_apart(dict(pairs or ())) for pairs in listed["columns"].to_pylist()]
    columns = pd.DataFrame(rows, index=paths)
    return table.join(columns[~columns.index.duplicated()], on="path")


def _part_of(known: ByExample | None, shard: str, candidate: ModelCard) -> ByExample:
    """Returns the known predictions for one shard, since each task is stored with its own."""
    keys = (example.key for example in KINDS[candidate.kind].examples(shard, candidate))
    return {key: known[key] for key in keys if key in known} if known else {}


def _score_shard(
    source: "str | ServedModel", card: ModelCard, candidate: ModelCard, task: tuple[str, ByExample]
) -> tuple[int, Scored]:
    """Returns the number of examples in a shard, and their predictions."""
    (shard, known), kind, pairs = task, KINDS[candidate.kind], shared_outputs(candidate, card)
    tables: dict[str, list[pd.DataFrame]] = {own.name: [] for own, _ in pairs}
    raw, stream, number = dict(known), kind.examples(shard, candidate), 0
    while batch := list(islice(stream, kind.batch)):
        keys = [example.key for example in batch]
        if new := {key: e for key, e in zip(keys, batch, strict=True) if key not in raw}:
            raw |= by_example(list(new), kind.predict(_loaded(source), list(new.values())))
        answers = as_batch([raw[key] for key in keys])
        about = pd.DataFrame([example.about for example in batch])
        about.insert(0, "example", about.index + number)
        number += len(batch)
        for own, theirs in pairs:
            truths = [own.truths(example.labels) for example in batch]
            rows, lengths = answers[own.name]
            _check_lengths(own, truths, lengths.tolist(), about.path.tolist())
            table = TASKS[own.task].table(theirs, [t for items in truths for t in items], rows)
            if card.decisions:
                made = decided(card, theirs, answers)
                table["abstained"] = made.abstained[table.item]
                if own.classes:
                    table["decision"] = made.decisions.ravel()
            if FAMILIARITY in answers:
                table["familiarity"] = answers[FAMILIARITY].rows[table.item, 0]
            owners = np.arange(len(batch)).repeat(lengths)[table.item]
            table["item"] -= (np.cumsum(lengths) - lengths)[owners]
            tables[own.name].append(about.iloc[owners].reset_index(drop=True).join(table))
    joined = {name: pd.concat(parts) for name, parts in tables.items()}
    return number, Scored(card, joined, raw, len(raw) - len(known))


def examples_at(
    examples: str, manifest: Manifest, split: str | None, card: ModelCard, numbers: Sequence[int]
) -> list[Example]:
    """Returns the examples that have these numbers in the column `example`."""
    shards, wanted = (files.join(examples, shard) for shard in manifest.shards(split)), set(numbers)
    stream = (example for shard in shards for example in KINDS[card.kind].examples(shard, card))
    reached = enumerate(islice(stream, max(wanted, default=-1) + 1))
    kept = {number: example for number, example in reached if number in wanted}
    return [kept[number] for number in numbers]


def _loaded(source: "str | ServedModel") -> "ServedModel":
    from components.core.inference import loading

    return loading.shared(source) if isinstance(source, str) else source


def _check_lengths(
    head: Head, truths: Sequence[Sequence[object]], lengths: list[int], places: list[str]
) -> None:
    for items, length, place in zip(truths, lengths, places, strict=True):
        if len(items) != length:
            raise InputError(
                f"The label {head.label} has {len(items):,} items in {place}, but the model "
                f"predicts {length:,}."
            )
