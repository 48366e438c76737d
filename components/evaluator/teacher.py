"""Scores a small model's teacher on the same held-out examples, for the report."""

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import BesideTeacher
from components.core.artifacts.summary import TEACHER
from components.core.inference import predictions, scoring
from components.core.inference.scoring import Scored
from components.core.storage import files
from components.evaluator import measuring
from components.evaluator.scorer import Scorer


def compare(scorer: Scorer, student: Scored, model_run: str) -> BesideTeacher:
    """The teacher has no thresholds, so both models are scored by their likeliest answers."""
    folder, split = files.join(model_run, TEACHER), str(scorer.examples.split)
    names = [head.name for head in ModelCard.load(folder).heads]

    def metrics(known: predictions.ByExample) -> dict[str, float]:
        known = {key: {name: own[name] for name in names} for key, own in known.items()}
        scored = scoring.score(scorer.examples, folder, scorer.workers, known=known)
        return measuring.measure(scored, split, ()).metrics

    return BesideTeacher(teacher=metrics(scorer.from_head(folder)), student=metrics(student.raw))
