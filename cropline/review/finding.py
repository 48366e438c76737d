"""Finds any image by its name or class, so that a person can decide on it, or decide again."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from components.core.artifacts.label_audit import TAG_SEPARATOR, Picture, Question
from components.core.artifacts.manifest import CORRECTED, Manifest
from components.core.storage import files
from components.example_gen.corrections import added_file
from components.example_gen.item import Correction
from components.validator.labels.examples import EmbeddedExamples
from cropline.review.decisions import Subject
from cropline.review.pictures import Pictures


class Entry(NamedTuple):
    """One label of an image or a box. There may be millions, so it is lighter than a question."""

    path: str
    subject: Subject
    label: str | None
    kind: Literal["example", "corrected", "new"]

    def question(self) -> Question:
        digest, box, column = self.subject
        picture = Picture(path=self.path, digest=digest, box=box, label=self.label)
        return Question(**dict(picture), column=column, kind=self.kind, score=0)


class Search(NamedTuple):
    text: str = ""  # Each of its words must be in the image's path or its label.
    name: str = ""  # A class or a tag.

    def fits(self, path: str, label: str | None) -> bool:
        if self.name and self.name != label and self.name not in (label or "").split(TAG_SEPARATOR):
            return False
        searched = _folded(f"{path}\n{label or ''}")
        return all(word in searched for word in _folded(self.text).split())


def _folded(text: str) -> str:
    """Returns the text without its case and its accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


class Catalogue:
    """The data set's examples, and the images that the corrections keep out of it."""

    def __init__(
        self,
        pictures: Pictures,
        workspace: str,
        examples: EmbeddedExamples | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        self._pictures, self._workspace = pictures, workspace
        self._examples, self._manifest = examples, manifest

    def subject_of(self, row: Correction) -> Subject:
        """A row that a person wrote may name its image only by its path."""
        return row.digest or self._corrected.get(row.path, row.path), row.box, row.column

    def entries(self, rows: Sequence[Correction]) -> list[Entry]:
        """`rows` are the corrections that count now."""
        known = {entry.subject for entry in self._of_examples}
        others = (self._of_row(row) for row in rows if self.subject_of(row) not in known)
        return [*self._of_examples, *filter(None, others)]

    @cached_property
    def _corrected(self) -> dict[str, str]:
        """The digest of each image that the corrections have changed, by its path."""
        if self._manifest is None:
            return {}
        columns = self._manifest.table.select(["path", "digest", "repairs"]).to_pydict().values()
        rows = zip(*columns, strict=True)
        return {path: digest for path, digest, repairs in rows if CORRECTED in repairs}

    @cached_property
    def _of_examples(self) -> list[Entry]:
        return sorted(self._each_example(self._examples)) if self._examples else []

    def _each_example(self, examples: EmbeddedExamples) -> Iterator[Entry]:
        index = examples.index
        for head in [*examples.heads] or (None,):
            column = head.column if head else ""
            names = zip(index.path, index.digest, index.box, strict=True)
            for row, (path, digest, box) in enumerate(names):
                subject, label = (digest, box, column), examples.label(row, head)
                is_corrected = path in self._corrected
                yield Entry(path, subject, label, "corrected" if is_corrected else "example")

    def _of_row(self, row: Correction) -> Entry | None:
        """Returns None if the image is gone."""
        subject = digest, _, _ = self.subject_of(row)
        if copy := added_file(row.path, self._workspace):
            if not files.info(copy):  # It was left out, so only its own folder has it.
                original = self._pictures.files.get(digest)
                return Entry(original, subject, None, "new") if original else None
            self._pictures.files.setdefault(digest, copy)
        if digest not in self._pictures:
            return None
        return Entry(row.path, subject, row.was or row.label or None, "corrected")
