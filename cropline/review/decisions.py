"""Saves the page's decisions in the table of corrections.

A decision adds a row, and an undo removes that row, so what was there before counts again. Each
has an id, so the page may send it twice when it can't know whether it was saved.

The copy of a new photo outlasts an undo, since a run may be reading it. No later run reads a copy
that has no row.
"""

import posixpath
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from components.core import digests, limits
from components.core.artifacts.label_audit import Question
from components.core.errors import CroplineError, InputError, UnusableFileError
from components.core.storage import files, text
from components.example_gen import corrections
from components.example_gen.corrections import ADDED_PREFIX, REVIEW_ID, added_file
from components.example_gen.item import Correction, Decision
from cropline.review.pictures import Pictures
from pipelines.lock import editing

Subject = tuple[str, str, str]  # The digest, the box and the column.


class Answer(BaseModel):
    id: str  # Of the question.
    decision: Decision | None  # None is an undo.
    label: Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)] = ""
    # Of the decision. An undo without one takes back the question's latest.
    review_id: Annotated[str, Field(pattern=r"^\w{0,40}$")] = ""


class Refusal(BaseModel):
    id: str
    reason: str


class _Asked(BaseModel):
    """All that a row needs to know of its question. As JSON, it is the question's id.

    So a server can save the answer to a question that an earlier server asked, and it doesn't.
    """

    table: str  # The digest of its path.
    digest: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
    path: str
    kind: str
    label: str | None = None
    box: str = ""
    column: str = ""
    are_tags: bool = False

    @property
    def subject(self) -> Subject:
        return self.digest, self.box, self.column


class _Rows:
    """The table's rows in their order, each found by its subject and its decision's id."""

    def __init__(self, rows: Sequence[Correction]) -> None:
        self._rows: list[Correction | None] = list(rows)
        self._places: dict[Subject, dict[str, int]] = defaultdict(dict)
        for place, row in enumerate(rows):
            self._places[row.subject][dict(row.notes).get(REVIEW_ID, "")] = place

    def all(self) -> list[Correction]:
        return [row for row in self._rows if row]

    def has(self, subject: Subject, review_id: str) -> bool:
        return bool(review_id) and review_id in self._places[subject]

    def latest(self, subject: Subject) -> Correction | None:
        places = self._places[subject]
        return self._rows[max(places.values())] if places else None

    def add(self, row: Correction, review_id: str) -> None:
        """Appends a row, with what people have noted in their own columns about its subject."""
        review_id, places = review_id or f"r{uuid.uuid4().hex[:16]}", self._places[row.subject]
        earlier = self.latest(row.subject)
        notes = dict(earlier.notes if earlier else ()) | {REVIEW_ID: review_id}
        places[review_id] = len(self._rows)
        self._rows.append(row._replace(notes=tuple(notes.items())))

    def remove(self, subject: Subject, review_id: str) -> None:
        review_id = review_id or next(filter(None, reversed(self._places[subject])), "")
        if self.has(subject, review_id):
            self._rows[self._places[subject].pop(review_id)] = None


class Decisions:
    def __init__(self, table: str, workspace: str, pictures: Pictures) -> None:
        self.table, self._workspace, self._pictures = table, workspace, pictures
        self._table_id = digests.of_bytes(table.encode())[:8]

    def id_of(self, question: Question, are_tags: bool) -> str:
        asked = _Asked(table=self._table_id, are_tags=are_tags, **dict(question))
        if question.kind == "new":
            asked.path = text.storable(files.absolute(question.path))
        return asked.model_dump_json(exclude_defaults=True)

    def create_table(self) -> None:
        if files.info(self.table):
            return
        with editing(self.table):
            if not files.info(self.table):  # Another server may have been first.
                corrections.save(self.table, [])

    def save(self, answers: Sequence[Answer]) -> list[Refusal]:
        """Saves the answers in one step, and returns those that can't be taken."""
        questions, refused = [self._question(answer.id) for answer in answers], []
        with editing(self.table):
            # Read again, since a person or another server may have changed the table.
            rows = _Rows(before := corrections.load_all(self.table))
            for answer, asked in zip(answers, questions, strict=True):
                try:
                    if answer.decision is None:
                        rows.remove(asked.subject, answer.review_id)
                    elif not rows.has(asked.subject, answer.review_id):
                        earlier = rows.latest(asked.subject)
                        row = self._row(asked, answer.decision, answer.label, earlier)
                        rows.add(row, answer.review_id)
                except InputError as error:
                    refused.append(Refusal(id=answer.id, reason=str(error)))
            if (after := rows.all()) != before:
                corrections.save(self.table, after)
        return refused

    def copy_missing_photos(self) -> None:
        """Copies the new photos that were given a label in the table itself, by hand."""
        for row in corrections.load(self.table):
            if row.decision != "leave_out" and row.digest in self._pictures.files:
                self._copy(row.digest, self._pictures.files[row.digest], row.path)

    def _question(self, question_id: str) -> _Asked:
        try:
            asked = _Asked.model_validate_json(question_id)
        except ValidationError:
            raise InputError("That is no question of this page. Reload it.") from None
        if asked.table != self._table_id:
            raise CroplineError(
                f"This port now belongs to a review that saves in {self.table}. Stop that one, "
                "and start this page's review again."
            )
        return asked

    def _row(
        self, asked: _Asked, decision: Decision, typed: str, earlier: Correction | None
    ) -> Correction:
        path, was = asked.path, asked.label or ""
        label = text.name(" ".join(typed.splitlines())) if decision == "relabel" else was
        if decision == "relabel" and not label and not asked.are_tags:
            raise InputError("A class needs a name.")
        if decision == "keep" and asked.label is None:
            raise InputError("A new photo has no label to keep.")
        if asked.kind == "new":
            path = _added_path(asked)
            if decision == "relabel":
                self._copy(asked.digest, self._original(asked), path)
        elif asked.kind == "conflict":
            # Identical files have different labels, and all of them are to get this one.
            decision, was = "relabel" if decision == "keep" else decision, ""
        elif asked.kind == "corrected":
            # The label that the page shows isn't the source's, which only the earlier row knows.
            decision = "relabel" if decision == "keep" else decision
            was = earlier.was if earlier else ""
        return Correction(path, label, decision, was, asked.box, asked.column, asked.digest)

    def _original(self, asked: _Asked) -> str:
        return self._pictures.files.get(asked.digest, asked.path)

    def _copy(self, digest: str, original: str, added_path: str) -> None:
        """Copies a new photo into the workspace, so that its label outlasts its folder."""
        if (copy := added_file(added_path, self._workspace)) and not files.info(copy):
            try:
                files.write(copy, self._pictures.read_unchanged(original, digest))
            except UnusableFileError as error:
                raise InputError(f"{text.storable(original)} {error}.") from error


def _added_path(asked: _Asked) -> str:
    name = re.sub(r"[^\w.-]", "_", posixpath.basename(asked.path))[-60:]
    return f"{ADDED_PREFIX}{asked.digest}-{name}"
