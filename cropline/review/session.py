"""One review: the queue that its page shows, and the other images that it can find."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from components.core.artifacts.label_audit import Question
from components.example_gen import corrections
from cropline.review.decisions import Decisions
from cropline.review.finding import Catalogue, Entry, Search
from cropline.review.pictures import Pictures

_MOST_FOUND = 2000


class Choices(BaseModel):
    """The labels that one output has so far."""

    names: list[str]
    are_tags: bool


class Session:
    def __init__(
        self,
        questions: Sequence[Question],
        choices: dict[str, Choices],
        pictures: Pictures,
        decisions: Decisions,
        catalogue: Catalogue,
        is_new: bool,
    ) -> None:
        """`choices` is by column. `is_new` says that the questions are about new photos."""
        self.id = uuid.uuid4().hex
        self.pictures, self.decisions = pictures, decisions
        self._choices, self._catalogue, self._is_new = choices, catalogue, is_new
        self.questions = {self._id_of(question): question for question in questions}

    def as_json(self) -> list[dict[str, Any]]:
        """Returns what `review --json` prints."""
        fields = {"path", "kind", "label", "suggested", "score", "box", "column"}
        return [question.model_dump(include=fields) for question in self.questions.values()]

    def state(self) -> dict[str, Any]:
        """Returns all that the page shows at first."""
        return {
            "id": self.id,
            "is_new": self._is_new,
            "table": self.decisions.table,
            "choices": {column: own.model_dump() for column, own in self._choices.items()},
            "items": self._items(self.questions.values()),
            "unreadable": sorted(self.pictures.unreadable),
            "decisions": self.decided(),
        }

    def decided(self) -> dict[str, dict[str, str]]:
        """Returns the saved decisions, by their digest, box and column."""
        subject_of = self._catalogue.subject_of
        return {
            "|".join(subject_of(row)): {"decision": row.decision, "label": row.label}
            for row in corrections.load(self.decisions.table)
        }

    def find(self, search: Search, only_decided: bool) -> dict[str, Any]:
        """Returns the first images that fit, and their `total`. The newest decision is first."""
        rows = corrections.load(self.decisions.table)
        decided = {self._catalogue.subject_of(row): row for row in rows}
        asked = {(q.digest, q.box, q.column): q for q in self.questions.values()}
        entries = [Entry(q.path, subject, q.label, "example") for subject, q in asked.items()]
        own = {(entry.path, entry.subject) for entry in entries}
        for entry in self._catalogue.entries(rows):
            # A new photo has another path in the corrections than in its folder.
            is_new = entry.subject in asked and asked[entry.subject].kind == "new"
            if not is_new and (entry.path, entry.subject) not in own:
                entries.append(entry)
        if only_decided:
            places = {subject: place for place, subject in enumerate(decided)}
            entries = [entry for entry in entries if entry.subject in places]
            entries.sort(key=lambda entry: -places[entry.subject])

        def label_now(entry: Entry) -> str | None:
            row = decided.get(entry.subject)
            return row.label if row and row.decision == "relabel" else entry.label

        found = [entry for entry in entries if search.fits(entry.path, label_now(entry))]
        questions = (
            asked[entry.subject] if (entry.path, entry.subject) in own else entry.question()
            for entry in found[:_MOST_FOUND]
        )
        return {"items": self._items(questions), "total": len(found)}

    def _id_of(self, question: Question) -> str:
        choices = self._choices.get(question.column)
        return self.decisions.id_of(question, are_tags=bool(choices and choices.are_tags))

    def _items(self, questions: Iterable[Question]) -> list[dict[str, Any]]:
        return [{"id": self._id_of(q), **vars(q), "neighbours": None} for q in questions]
