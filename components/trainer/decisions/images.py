"""The evidence of a model of images: from stored embeddings, or from a pass over some examples.

A solved head gives out-of-fold predictions for train, and for val too if there is a test split. Any
other model gives those of its loop's val. An image's familiarity is its mean cosine to its five
nearest training examples, of which none is its copy or in its group.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts import gallery, transformed
from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.artifacts.gallery import Gallery
from components.core.artifacts.label_audit import TAG_SEPARATOR
from components.core.artifacts.transformed import Transformed
from components.core.features.heads import Head, target_array
from components.core.registry import seen
from components.core.related import groups
from components.core.storage import records
from components.trainer.decisions.evidence import Evidence, Outcomes, familiarity

_MOST_OF_VAL = 20_000
_SMALL_VAL = 150  # Fewer examples may well hold none of the 2% that are least familiar.

Embed = Callable[[str, NDArray[Any]], Vectors]  # From a split, and its examples' numbers in order.


def described(
    folder: str, data: Transformed, split: str, cropped: Sequence[tuple[str, str]] = ()
) -> pd.DataFrame:
    """Returns a row for each example of a split: its file, labels, group and place in the file."""
    stored = data.read_records(folder, split)
    pairs = [(r[transformed.PATH][0].decode(), transformed.labels_of(r)) for r in stored]
    rows = pd.DataFrame(pairs, columns=["path", "labels"])
    listed = seen.load_files(folder)
    images = (
        listed.select(["path", "digest"]).to_pandas() if listed else rows.assign(digest=rows.path)
    )
    digests = rows.path.map(images.drop_duplicates("path").set_index("path").digest)
    return rows.assign(
        digest=digests,
        group=groups.of_examples(folder, digests, cropped),
        number=rows.groupby("path").cumcount(),
    )


@dataclass
class ImageEvidence:
    rows: Mapping[str, pd.DataFrame]  # What `described` gives, for train and any val.
    heads: Sequence[Head]
    embed: Embed
    most_in_gallery: int  # 0 for a model that calls nothing unknown.
    own_width: int | None = None  # The gallery keeps only the backbone's own embedding.
    # From a split and some of its rows to their distance from good, where the model has that.
    strangeness: Callable[[str, pd.DataFrame], Vectors] | None = None

    @cached_property
    def gallery(self) -> Gallery | None:
        if not self.most_in_gallery:
            return None
        first, train = self.heads[0], self.rows["train"]
        names = {labels: _in_words(first, labels) for labels in train.labels.unique()}
        rows = train.assign(label=train.labels.map(names))
        classes = rows.label if first.task == "classification" else [""] * len(rows)
        order = gallery.classes_in_turn(list(classes), rows.digest.tolist())
        chosen = order[: self.most_in_gallery]
        vectors = self.embed("train", np.sort(chosen))[
            np.argsort(np.argsort(chosen)), : self.own_width
        ]
        return Gallery(rows.iloc[chosen].reset_index(drop=True), unit_length(vectors))

    def _outcomes(
        self, split: str, rows: pd.DataFrame, vectors: Vectors, logits: dict[str, Vectors]
    ) -> tuple[dict[str, Outcomes], Vectors | None]:
        familiar = self.gallery and familiarity(self.gallery, vectors, rows.group.tolist())
        labels, related = rows.labels.tolist(), rows.group.to_numpy()
        strangeness = self.strangeness(split, rows) if self.strangeness else None
        others = related, familiar, strangeness, rows.path.to_numpy()
        return {
            head.name: Outcomes(logits[head.name], target_array(labels, head), *others)
            for head in self.heads
            if head.classes
        }, familiar

    def gather(
        self,
        logits_of: Callable[[Vectors], dict[str, Vectors]],
        out_of_fold: tuple[pd.Index, dict[str, Vectors]] | None = None,
        uses_val: bool = True,
    ) -> Evidence:
        """Uses val, and those examples of train that have `out_of_fold` logits."""
        parts, train = {}, self.rows["train"]
        if out_of_fold:
            numbers, logits = out_of_fold
            vectors = self.embed("train", numbers.to_numpy())
            parts["train"] = self._outcomes("train", train.loc[numbers], vectors, logits)
        if uses_val and (val := self.rows.get("val")) is not None:
            # An example with a copy or a group mate in train is easier than a client's.
            is_new = ~val.group.isin(train.group)
            val = val[is_new] if is_new.any() else val
            val = val.sort_values("digest", kind="stable")[:_MOST_OF_VAL].sort_index()
            vectors = self.embed("val", val.index.to_numpy())
            parts["val"] = self._outcomes("val", val, vectors, logits_of(vectors))
        names = (head.name for head in self.heads if head.classes and parts)
        joined = {name: Outcomes.joined(own[name] for own, _ in parts.values()) for name in names}
        evidence = Evidence(list(parts), joined, self.gallery)
        if own := self.gallery:
            evidence.familiarity = np.concatenate(
                [familiar for _, familiar in parts.values() if familiar is not None]
                or [familiarity(own, own.vectors, own.rows.group.tolist())]
            )
            if list(parts) == ["val"] and len(evidence.familiarity) < _SMALL_VAL:
                evidence.train_familiarity = familiarity(own, own.vectors, own.rows.group.tolist())
        return evidence


def _in_words(head: Head, labels: bytes) -> str:
    [truth] = head.truths(records.parse(labels))
    if head.task == "regression":
        return " ".join(f"{value:g}" for value in truth)
    return truth if isinstance(truth, str) else TAG_SEPARATOR.join(sorted(truth))
