"""Reads held-out images and feature records, and passes them to a model."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import example_key
from components.core.artifacts.source_record import SourceRecord
from components.core.features import values
from components.core.images.geometry import Box
from components.core.recipe.outputs import PLAIN
from components.core.storage import records

if TYPE_CHECKING:
    from components.core.inference.predictions import Predictions
    from components.core.inference.served import ServedModel


class Example(NamedTuple):
    content: bytes  # An image, or a serialized record.
    box: Box | None
    labels: dict[str, list[Any]]
    about: dict[str, Any]  # Its path and digest, and an image's box.

    @property
    def key(self) -> str:
        return example_key(self.about["digest"], self.box)


class Kind(Protocol):
    batch: int

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]: ...
    def predict(self, model: "ServedModel", batch: Sequence[Example]) -> "Predictions": ...


class _Images:
    batch = 16

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]:
        for image in map(SourceRecord.parse, records.read(shard)):
            for box in image.examples(card.cuts_boxes):
                about = {"path": image.path, "digest": image.digest, **box._asdict()}
                labels = {PLAIN: [about.pop("label")], **image.targets}
                yield Example(image.image, box, labels, about)

    def predict(self, model: "ServedModel", batch: Sequence[Example]) -> "Predictions":
        return model.on_images([e.content for e in batch], [e.box for e in batch if e.box])


class _Records:
    batch = 256

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]:
        for record in records.read(shard):
            features = records.parse(record)
            place, digest = (features[key][0].decode() for key in (values.PLACE, values.DIGEST))
            yield Example(record, None, features, {"path": place, "digest": digest})

    def predict(self, model: "ServedModel", batch: Sequence[Example]) -> "Predictions":
        return model.on_records([example.content for example in batch])


KINDS: dict[str, Kind] = {"images": _Images(), "records": _Records()}
