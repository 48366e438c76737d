"""The stored examples that models are scored on, and which of them belong together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pandas as pd
import pyarrow as pa

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.manifest import Manifest
from components.core.inference.held_out import KINDS, Example
from components.core.registry import seen
from components.core.related import duplicate_records, groups
from components.core.storage import files


@dataclass
class ExampleSet:
    folder: str  # ExampleGen's artifact.
    split: str | None  # None for all of them.
    model: str  # Its card decides what an example is, so that every model gets the same ones.

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.load(self.folder)

    @cached_property
    def card(self) -> ModelCard:
        return ModelCard.load(self.model)

    def _read(self, split: str | None) -> Iterator[Example]:
        for shard in self.manifest.shards(split):
            yield from KINDS[self.card.kind].examples(files.join(self.folder, shard), self.card)

    def at(self, numbers: Sequence[int]) -> list[Example]:
        """Returns the examples that have these numbers in the column `example`."""
        wanted = set(numbers)
        reached = enumerate(islice(self._read(self.split), max(wanted, default=-1) + 1))
        kept = {number: example for number, example in reached if number in wanted}
        return [kept[number] for number in numbers]

    @cached_property
    def related(self) -> pd.DataFrame:
        """By digest, each one's `group`, and a number for its `original`, which copies share."""
        if self.card.kind == "records":
            read = ((e.about["digest"], e.about["group"], e.labels) for e in self._read(split=None))
            labels = {head.label: head.feature for head in self.card.heads}
            return duplicate_records.related(read, self.card.inputs, labels)
        images = [seen.files_of(self.manifest)]
        # Other data than the model's own may hold copies of its training images too.
        if (its_own := seen.load_files(extra(self.model))) is not None:
            images.append(its_own.select([n for n in its_own.column_names if n != "group"]))
        return groups.of_images(pa.concat_tables(images, promote_options="default"))
