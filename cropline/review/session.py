"""One review: its queue, and the decisions, each of which is saved at once."""

import posixpath
import re
import threading
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field

from components.core import limits
from components.core.artifacts.label_audit import Question
from components.core.errors import InputError, UnusableFileError
from components.core.storage import files, text
from components.example_gen import corrections
from components.example_gen.corrections import ADDED_PREFIX, added_file
from components.example_gen.item import Correction, Decision
from cropline.review.pictures import Pictures

Subject = tuple[str, str, str]  # The digest, the box and the column.


class Choices(BaseModel):
    """The labels that one output has so far."""

    names: list[str]
    are_tags: bool


class Answer(BaseModel):
    id: str
    decision: Decision | None  # None takes an earlier one back.
    label: Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)] = ""


def _id(subject: Subject) -> str:
    return "|".join(subject)


class Session:
    def __init__(
        self,
        questions: Sequence[Question],
        choices: dict[str, Choices],
        pictures: Pictures,
        table: str,
        workspace: str,
        is_new: bool,
    ) -> None:
        """`choices` is by column, and `table` is the file of corrections."""
        self.questions = {_id((q.digest, q.box, q.column)): q for q in questions}
        self.pictures, self.table, self.is_new = pictures, table, is_new
        self._choices, self._workspace, self._saving = choices, workspace, threading.Lock()

    def as_json(self) -> list[dict[str, Any]]:
        """Returns what `review --json` prints."""
        fields = {"path", "kind", "label", "suggested", "score", "box", "column"}
        return [question.model_dump(include=fields) for question in self.questions.values()]

    def state(self) -> dict[str, Any]:
        """Returns all that the page shows, with the decisions that are saved."""
        saved = {_id(row.subject): row for row in corrections.load(self.table)}
        items = [
            {"id": key, **vars(question), "neighbours": None}
            for key, question in self.questions.items()
        ]
        return {
            "is_new": self.is_new,
            "table": self.table,
            "choices": {column: own.model_dump() for column, own in self._choices.items()},
            "items": items,
            "decisions": {
                key: {"decision": row.decision, "label": row.label} for key, row in saved.items()
            },
        }

    def decide(self, answers: Sequence[Answer]) -> list[dict[str, str]]:
        """Saves the answers, and returns the `id` and `reason` of each that can't be taken."""
        refused = []
        with self._saving:
            # Read again, since a person may have edited the table meanwhile.
            rows = {_id(row.subject): row for row in corrections.load(self.table)}
            before = {row.path for row in rows.values() if row.decision != "leave_out"}
            for answer in answers:
                if answer.decision is None:
                    rows.pop(answer.id, None)
                    continue
                try:
                    rows[answer.id] = self._correction(answer, answer.decision, rows.get(answer.id))
                except InputError as error:
                    refused.append({"id": answer.id, "reason": str(error)})
            corrections.save(self.table, rows.values())
            kept = {row.path for row in rows.values() if row.decision != "leave_out"}
            for path in before - kept:
                # Only a copy whose original is still at hand.
                copy, digest = added_file(path, self._workspace), posixpath.basename(path)[:32]
                if copy and digest in self.pictures.files:
                    files.remove(copy)
        return refused

    def _correction(
        self, answer: Answer, decision: Decision, earlier: Correction | None
    ) -> Correction:
        label, question = (
            text.name(" ".join(answer.label.splitlines())),
            self.questions.get(answer.id),
        )
        if question is None:
            # The server has been started again, and no longer asks what was answered before.
            if earlier is None:
                raise InputError("That image is no longer in the queue. Reload the page.")
            return earlier._replace(decision=decision, label=label or earlier.label)
        choices = self._choices.get(question.column)
        if decision == "relabel" and not label and not (choices and choices.are_tags):
            raise InputError("A class needs a name.")
        if decision == "keep" and question.label is None:
            raise InputError("A new photo has no label to keep.")
        path, was = question.path, question.label or ""
        label = label if decision == "relabel" else was
        if question.kind == "new":
            path = self._add(question, is_copied=decision == "relabel")
        elif question.kind == "conflict":
            # Identical files have different labels, and all of them are to get this one.
            decision, was = "relabel" if decision == "keep" else decision, ""
        notes = earlier.notes if earlier else ()
        return Correction(
            path, label, decision, was, question.box, question.column, question.digest, notes
        )

    def _add(self, question: Question, is_copied: bool) -> str:
        """Copies a new photo into the workspace, and returns its path in the table."""
        name = re.sub(r"[^\w.-]", "_", posixpath.basename(question.path))[-60:]
        path = f"{ADDED_PREFIX}{question.digest}-{name}"
        if is_copied and (copy := added_file(path, self._workspace)) and not files.info(copy):
            try:
                files.write(copy, self.pictures.original(question.digest))
            except UnusableFileError as error:
                raise InputError(f"{question.path} {error}.") from error
        return path
