"""A model's predictions for each held-out example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.inference.held_out import KINDS
from components.core.inference.predictions import ByExample, as_batch, by_example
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
    split: str,
    model: str,
    candidate: ModelCard,
    workers: Workers,
    loaded: "ServedModel | None" = None,
    known: ByExample | None = None,
) -> Scored:
    """Predicts every example of a split with the SavedModel in the folder `model`.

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
    parts = workers.map(f"Scoring {split}", work, tasks, [sizes[shard] for shard in shards])
    trained_on, tables = seen.load_trained_on(extra(model)), {}
    starts = np.cumsum([0, *(number for number, _ in parts)])
    for name in parts[0][1].tables:
        numbered = zip(starts, (part.tables[name] for _, part in parts), strict=False)
        table = pd.concat([t.assign(example=t.example + n) for n, t in numbered], ignore_index=True)
        tables[name] = table.assign(trained_on=np.isin(seen.hashes(table.digest), trained_on))
    raw = {key: rows for _, part in parts for key, rows in part.raw.items()}
    return Scored(card, tables, raw, sum(part.computed for _, part in parts))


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
            owners = np.arange(len(batch)).repeat(lengths)[table.item]
            table["item"] -= (np.cumsum(lengths) - lengths)[owners]
            tables[own.name].append(about.iloc[owners].reset_index(drop=True).join(table))
    joined = {name: pd.concat(parts) for name, parts in tables.items()}
    return number, Scored(card, joined, raw, len(raw) - len(known))


def _loaded(source: "str | ServedModel") -> "ServedModel":
    from components.core.inference import served

    return served.shared(source) if isinstance(source, str) else source


def _check_lengths(
    head: Head, truths: Sequence[Sequence[object]], lengths: list[int], places: list[str]
) -> None:
    for items, length, place in zip(truths, lengths, places, strict=True):
        if len(items) != length:
            raise InputError(
                f"The label {head.label} has {len(items):,} items in {place}, but the model "
                f"predicts {length:,}."
            )
