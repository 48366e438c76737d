"""The held-out examples of each kind, and how a model is asked about them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from components import records
from components.example_gen.source_record import SourceRecord
from components.features import values
from components.images.geometry import Box
from components.trainer.export.card import ModelCard

if TYPE_CHECKING:
    from components.evaluator.served import Answers, ServedModel


class Example(NamedTuple):
    content: bytes  # An image, or a serialized record.
    box: Box | None
    labels: dict[str, list[Any]]
    about: dict[str, Any]  # Its path and digest, and an image's box.


class Kind(Protocol):
    batch: int

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]: ...
    def ask(self, model: "ServedModel", batch: Sequence[Example]) -> "Answers": ...


class _Images:
    batch = 16

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]:
        for image in map(SourceRecord.parse, records.read(shard)):
            for box in image.examples(card.cuts_boxes):
                about = {"path": image.path, "digest": image.digest, **box._asdict()}
                labels = {"label": [about.pop("label")], **image.targets}
                yield Example(image.image, box, labels, about)

    def ask(self, model: "ServedModel", batch: Sequence[Example]) -> "Answers":
        return model.on_images([e.content for e in batch], [e.box for e in batch if e.box])


class _Records:
    batch = 256

    def examples(self, shard: str, card: ModelCard) -> Iterator[Example]:
        for record in records.read(shard):
            found = records.parse(record)
            place, digest = (found[key][0].decode() for key in (values.PLACE, values.DIGEST))
            yield Example(record, None, found, {"path": place, "digest": digest})

    def ask(self, model: "ServedModel", batch: Sequence[Example]) -> "Answers":
        return model.on_records([example.content for example in batch])


KINDS: dict[str, Kind] = {"images": _Images(), "records": _Records()}
