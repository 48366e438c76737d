"""The evidence of a model of images: from stored embeddings, or from a pass over some examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts import gallery, transformed
from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.artifacts.gallery import Gallery
from components.core.artifacts.label_audit import TAG_SEPARATOR
from components.core.features import tensors
from components.core.features.heads import Head
from components.core.registry import seen
from components.core.related import groups
from components.core.storage import records
from components.trainer.decisions.evidence import Evidence, Outcomes, familiarity
from components.trainer.input.batches import ImageInput

_MOST_OF_VAL = 20_000

Embed = Callable[[str, NDArray[Any]], Vectors]  # From a split, and its examples' numbers in order.


def described(source: ImageInput, split: str) -> pd.DataFrame:
    """Returns a row for each example of a split: its file, labels, group and place in the file."""
    stored = source.data.read_records(source.folder, split)
    pairs = [(r[transformed.PATH][0].decode(), transformed.labels_of(r)) for r in stored]
    rows = pd.DataFrame(pairs, columns=["path", "labels"])
    listed = seen.load_files(source.folder)
    images = (
        listed.select(["path", "digest"]).to_pandas() if listed else rows.assign(digest=rows.path)
    )
    digests = rows.path.map(images.drop_duplicates("path").set_index("path").digest)
    return rows.assign(
        digest=digests,
        group=groups.of_examples(source.folder, digests),
        number=rows.groupby("path").cumcount(),
    )


@dataclass
class ImageEvidence:
    source: ImageInput
    heads: Sequence[Head]
    embed: Embed
    most_in_gallery: int

    @cached_property
    def _train(self) -> pd.DataFrame:
        return described(self.source, "train")

    @cached_property
    def gallery(self) -> Gallery | None:
        if not self.source.settings.decision.unknown:
            return None
        first = self.heads[0]
        names = {labels: _in_words(first, labels) for labels in self._train.labels.unique()}
        rows = self._train.assign(label=self._train.labels.map(names))
        classes = rows.label if first.task == "classification" else [""] * len(rows)
        chosen = gallery.classes_in_turn(list(classes), rows.digest.tolist())[
            : self.most_in_gallery
        ]
        vectors = self.embed("train", np.sort(chosen))[np.argsort(np.argsort(chosen))]
        return Gallery(rows.iloc[chosen].reset_index(drop=True), unit_length(vectors))

    def _outcomes(
        self, rows: pd.DataFrame, vectors: Vectors, logits: dict[str, Vectors]
    ) -> tuple[dict[str, Outcomes], Vectors | None]:
        with tf.device("CPU"):
            targets = tensors.targets(tf.constant(rows.labels.tolist()), self.heads)
        familiar = self.gallery and familiarity(self.gallery, vectors, rows.group.tolist())
        return {
            head.name: Outcomes(
                logits[head.name], targets[head.key].numpy(), rows.group.to_numpy(), familiar
            )
            for head in self.heads
            if head.classes
        }, familiar

    def gather(
        self,
        logits_of: Callable[[Vectors], dict[str, Vectors]],
        out_of_fold: dict[str, Vectors] | None = None,
    ) -> Evidence:
        """Uses val, and all of train if there are `out_of_fold` logits for it.

        With those, val is spared where the gate judges by it.
        """
        parts, splits = {}, self.source.data.shards
        if out_of_fold is not None:
            vectors = self.embed("train", np.arange(len(self._train)))
            parts["train"] = self._outcomes(self._train, vectors, out_of_fold)
        if "val" in splits and (not parts or "test" in splits):
            rows = (
                described(self.source, "val")
                .sort_values("digest", kind="stable")[:_MOST_OF_VAL]
                .sort_index()
            )
            vectors = self.embed("val", rows.index.to_numpy())
            parts["val"] = self._outcomes(rows, vectors, logits_of(vectors))
        names = (head.name for head in self.heads if head.classes and parts)
        joined = {name: Outcomes.joined(own[name] for own, _ in parts.values()) for name in names}
        evidence = Evidence(list(parts), joined, self.gallery)
        if own := self.gallery:
            evidence.familiarity = np.concatenate(
                [familiar for _, familiar in parts.values() if familiar is not None]
                or [familiarity(own, own.vectors, own.rows.group.tolist())]
            )
        return evidence


def _in_words(head: Head, labels: bytes) -> str:
    [truth] = head.truths(records.parse(labels))
    if head.task == "regression":
        return " ".join(f"{value:g}" for value in truth)
    return truth if isinstance(truth, str) else TAG_SEPARATOR.join(sorted(truth))
