"""One review: the queue that its page shows."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from components.core.artifacts.label_audit import Question
from components.example_gen import corrections
from cropline.review.decisions import Decisions
from cropline.review.pictures import Pictures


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
        is_new: bool,
    ) -> None:
        """`choices` is by column. `is_new` says that the questions are about new photos."""
        self.pictures, self.decisions = pictures, decisions
        self._choices, self._is_new = choices, is_new
        tags = {column for column, own in choices.items() if own.are_tags}
        self.questions = {decisions.id_of(q, q.column in tags): q for q in questions}

    def as_json(self) -> list[dict[str, Any]]:
        """Returns what `review --json` prints."""
        fields = {"path", "kind", "label", "suggested", "score", "box", "column"}
        return [question.model_dump(include=fields) for question in self.questions.values()]

    def state(self) -> dict[str, Any]:
        """Returns all that the page shows."""
        items = [
            {"id": key, **vars(question), "neighbours": None}
            for key, question in self.questions.items()
        ]
        return {
            "is_new": self._is_new,
            "table": self.decisions.table,
            "choices": {column: own.model_dump() for column, own in self._choices.items()},
            "items": items,
            "decisions": self.decided(),
        }

    def decided(self) -> dict[str, dict[str, str]]:
        """Returns the saved decisions, by their digest, box and column."""
        return {
            "|".join(row.subject): {"decision": row.decision, "label": row.label}
            for row in corrections.load(self.decisions.table)
        }
