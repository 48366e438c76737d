"""Reads held-out images and feature records."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import example_key
from components.core.artifacts.source_record import SourceRecord
from components.core.features import values
from components.core.images.geometry import Box
from components.core.recipe.outputs import PLAIN
from components.core.storage import records

# The columns of a table of predictions.
_OWN_COLUMNS = frozenset(
    "example path digest group xmin ymin xmax ymax item label predicted likeliest score "
    "label_probability label_rank probabilities tag actual probability decision abstained "
    "familiarity is_defect defect_score passed trained_on copy_in_train".split()
)


def column_of(name: str) -> str:
    """Returns what a column of the user's is called in a table of predictions."""
    return f"source_{name}" if name in _OWN_COLUMNS else name


def named_apart(columns: Mapping[str, str]) -> dict[str, str]:
    return {column_of(name): value for name, value in columns.items()}


class Example(NamedTuple):
    content: bytes  # An image, or a serialized record.
    box: Box | None
    labels: Mapping[str, list[Any]] = {}
    about: Mapping[str, Any] = {}  # Its path and digest, and an image's box.

    @property
    def key(self) -> str:
        return example_key(self.about["digest"], self.box)


def _images(shard: str, card: ModelCard) -> Iterator[Example]:
    for image in map(SourceRecord.parse, records.read(shard)):
        for box in image.examples(card.cuts_boxes):
            about = {"path": image.path, "digest": image.digest, **box._asdict()}
            labels = {PLAIN: [about.pop("label")], **image.targets}
            yield Example(image.image, box, labels, about)


def _records(shard: str, card: ModelCard) -> Iterator[Example]:
    for record in records.read(shard):
        features = records.parse(record)
        place, digest = (features[key][0].decode() for key in (values.PLACE, values.DIGEST))
        group = features[values.GROUP][0].decode() if values.GROUP in features else digest
        columns = named_apart(json.loads(features.get(values.COLUMNS, ["{}"])[0]))
        about = {"path": place, "digest": digest, "group": group, **columns}
        yield Example(record, None, features, about)


class Kind(NamedTuple):
    examples: Callable[[str, ModelCard], Iterator[Example]]  # Reads one of ExampleGen's shards.
    batch: int  # How many go to a model at once.


KINDS = {"images": Kind(_images, batch=16), "records": Kind(_records, batch=256)}
