"""A model's predictions for each held-out example."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from components import files, seen
from components.errors import InputError
from components.evaluator.held_out import KINDS
from components.evaluator.tasks import TASKS
from components.example_gen.manifest import Manifest
from components.features.heads import Head
from components.stage.workers import Workers
from components.trainer.export.card import ModelCard, extra

if TYPE_CHECKING:
    from components.evaluator.served import ServedModel


@dataclass(frozen=True)
class Scored:
    """`tables` has the predictions by output, each row with `trained_on`."""

    card: ModelCard
    tables: dict[str, pd.DataFrame]

    def head(self, name: str) -> Head:
        return next(head for head in self.card.heads if head.name == name)


def shared_outputs(candidate: ModelCard, other: ModelCard) -> list[tuple[Head, Head]]:
    """The pairs that predict the same thing."""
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
    asker: ModelCard,
    workers: Workers,
    loaded: "ServedModel | None" = None,
) -> Scored:
    """`asker`, the candidate, says what an example is, so that every model gets the same ones.

    `loaded` answers in place of `model`, for workers in this process.
    """
    shards, sizes, card = manifest.shards(split), manifest.shard_sizes, ModelCard.load(model)
    work = partial(_score_shard, loaded or model, asker)
    paths = [files.join(examples, shard) for shard in shards]
    parts = workers.map(f"Scoring {split}", work, paths, [sizes[shard] for shard in shards])
    trained_on, tables = seen.load_trained_on(extra(model)), {}
    starts = np.cumsum([0, *(number for number, _ in parts)])
    for name in parts[0][1]:
        numbered = zip(starts, (part[name] for _, part in parts), strict=False)
        table = pd.concat([t.assign(example=t.example + n) for n, t in numbered], ignore_index=True)
        tables[name] = table.assign(trained_on=np.isin(seen.hashes(table.digest), trained_on))
    return Scored(card, tables)


def _score_shard(
    source: "str | ServedModel", asker: ModelCard, shard: str
) -> tuple[int, dict[str, pd.DataFrame]]:
    """The number of its examples, and their predictions."""
    from components.evaluator import served

    model = served.shared(source) if isinstance(source, str) else source
    kind = KINDS[asker.kind]
    pairs = shared_outputs(asker, model.card)
    tables: dict[str, list[pd.DataFrame]] = {own.name: [] for own, _ in pairs}
    stream, number = kind.examples(shard, asker), 0
    while batch := list(islice(stream, kind.batch)):
        answers = kind.ask(model, batch)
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
    return number, {name: pd.concat(parts) for name, parts in tables.items()}


def _check_lengths(
    head: Head, truths: Sequence[Sequence[object]], lengths: list[int], places: list[str]
) -> None:
    for items, length, place in zip(truths, lengths, places, strict=True):
        if len(items) != length:
            raise InputError(
                f"The label {head.label} has {len(items):,} items in {place}, but the model "
                f"predicts {length:,}."
            )
