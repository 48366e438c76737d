"""A model's predictions for each held-out example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.inference import loading
from components.core.inference.example_set import ExampleSet
from components.core.inference.held_out import KINDS, named_apart
from components.core.inference.predictions import (
    DEFECT_SCORE,
    FAMILIARITY,
    ByExample,
    answers,
    as_batch,
    by_example,
)
from components.core.inference.served import ServedModel
from components.core.inference.tasks import TASKS
from components.core.registry import seen
from components.core.stage.workers import Workers
from components.core.storage import files


@dataclass(frozen=True)
class Scored:
    """A model's answers, as a table for each output.

    Its column `predicted` is what a client gets, and `trained_on` is true of a copy too.
    """

    card: ModelCard
    tables: dict[str, pd.DataFrame]
    raw: ByExample = field(default_factory=dict)

    def save(self, folder: str) -> None:
        for head in self.card.heads:
            path = files.join(folder, f"predictions{'-' * bool(head.key)}{head.key}.parquet")
            files.write(path, self.tables[head.name].to_parquet(index=False))

    def unseen(self, head: Head) -> pd.DataFrame:
        """Returns an output's rows, less those of examples that the model was trained on."""
        rows = self.tables[head.name]
        return rows.loc[~rows.trained_on]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many examples are new to the model, were trained on, and have a copy in train."""
        rows = pd.concat(self.tables.values()).drop_duplicates("example")
        seen_at_all, copies = int(rows.trained_on.sum()), int(sum(rows.get("copy_in_train", ())))
        return len(rows) - seen_at_all, seen_at_all - copies, copies

    def head(self, name: str) -> Head:
        return next(head for head in self.card.heads if head.name == name)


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
    examples: ExampleSet,
    model: str,
    workers: Workers,
    loaded: ServedModel | None = None,
    known: ByExample | None = None,
) -> Scored:
    """Gives every example to the model at the path `model`.

    `loaded` is a model to use in its place, with workers in this process. The examples in `known`
    don't go through the model, which isn't even loaded if that is all of them.
    """
    manifest, card = examples.manifest, ModelCard.load(model)
    shards, sizes = manifest.shards(examples.split), manifest.shard_sizes
    paths = (files.join(examples.folder, shard) for shard in shards)
    parts = workers.map(
        f"Scoring {examples.split or 'the examples'}",
        partial(_score_shard, loaded or model, card, examples.card),
        [(path, _part_of(known, path, examples.card)) for path in paths],
        [sizes[shard] for shard in shards],
    )
    starts, tables = np.cumsum([0, *(number for number, _ in parts)]), {}
    for name in parts[0][1].tables:
        numbered = zip(starts, (part.tables[name] for _, part in parts), strict=False)
        table = pd.concat([t.assign(example=t.example + n) for n, t in numbered], ignore_index=True)
        tables[name] = _with_columns(_with_what_was_seen(table, examples, model), manifest)
    return Scored(card, tables, {key: rows for _, part in parts for key, rows in part.raw.items()})


def _with_what_was_seen(table: pd.DataFrame, examples: ExampleSet, model: str) -> pd.DataFrame:
    """Adds each example's group, and whether the model was trained on it or on a copy of it."""
    related, hashes = examples.related, seen.hashes(examples.related.index)
    is_listed = np.isin(hashes, seen.load_trained_on(extra(model)))
    is_trained_on = is_listed & ~np.isin(hashes, seen.load_part(extra(model), seen.COPIES))
    is_seen = pd.Series(is_listed, related.index).groupby(related.original).transform("any")
    return table.assign(
        group=table.digest.map(related.group),
        trained_on=table.digest.map(is_seen),
        copy_in_train=table.digest.map(is_seen & ~is_trained_on),
    )


def _with_columns(table: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """Adds the other columns of the images' table."""
    if "columns" not in manifest.table.column_names:
        return table
    listed = manifest.table.filter(pc.is_in(pc.field("path"), pa.array(table.path.unique())))
    rows = [named_apart(dict(pairs or ())) for pairs in listed["columns"].to_pylist()]
    columns = pd.DataFrame(rows, index=listed["path"].to_pylist())
    return table.join(columns[~columns.index.duplicated()], on="path")


def _part_of(known: ByExample | None, shard: str, candidate: ModelCard) -> ByExample:
    """Returns the known predictions for one shard, since each task is stored with its own."""
    keys = (example.key for example in KINDS[candidate.kind].examples(shard, candidate))
    return {key: known[key] for key in keys if key in known} if known else {}


def _score_shard(
    source: str | ServedModel, card: ModelCard, candidate: ModelCard, task: tuple[str, ByExample]
) -> tuple[int, Scored]:
    """Returns the number of examples in a shard, and their predictions."""
    (shard, known), kind, pairs = task, KINDS[candidate.kind], shared_outputs(candidate, card)
    tables: dict[str, list[pd.DataFrame]] = {own.name: [] for own, _ in pairs}
    raw, stream, number = dict(known), kind.examples(shard, candidate), 0
    while batch := list(islice(stream, kind.batch)):
        keys = [example.key for example in batch]
        if new := {key: e for key, e in zip(keys, batch, strict=True) if key not in raw}:
            model = loading.shared(source) if isinstance(source, str) else source
            raw |= by_example(list(new), model.predict(list(new.values())))
        predictions = as_batch([raw[key] for key in keys])
        about = pd.DataFrame([example.about for example in batch])
        about.insert(0, "example", about.index + number)
        number += len(batch)
        for own, theirs in pairs:
            truths = [own.truths(example.labels) for example in batch]
            rows, lengths = predictions[own.name]
            _check_lengths(own, truths, lengths.tolist(), about.path.tolist())
            table = TASKS[own.task].table(theirs, [t for items in truths for t in items], rows)
            said = answers(card, theirs, predictions)
            table["abstained"] = said.abstained[table.item]
            if own.classes:
                table["predicted"], table["decision"] = said.served.ravel(), said.decisions.ravel()
            if FAMILIARITY in predictions:
                table["familiarity"] = predictions[FAMILIARITY].rows[table.item, 0]
            if said.passed is not None and (passing := candidate.passing_of(own)):
                # Every model is judged by the candidate's idea of a defect.
                table["is_defect"] = ~table.label.isin(passing.good)
                table["defect_score"] = predictions[DEFECT_SCORE].rows[:, 0]
                table["passed"] = said.passed
            owners = np.arange(len(batch)).repeat(lengths)[table.item]
            table["item"] -= (np.cumsum(lengths) - lengths)[owners]
            tables[own.name].append(about.iloc[owners].reset_index(drop=True).join(table))
    joined = {name: pd.concat(parts) for name, parts in tables.items()}
    return number, Scored(card, joined, raw)


def _check_lengths(
    head: Head, truths: Sequence[Sequence[object]], lengths: list[int], places: list[str]
) -> None:
    for items, length, place in zip(truths, lengths, places, strict=True):
        if len(items) != length:
            raise InputError(
                f"The label {head.label} has {len(items):,} items in {place}, but the model "
                f"predicts {length:,}."
            )
