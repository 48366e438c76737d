"""Checks on the held-out examples that a model's fast engine is as accurate as its SavedModel."""

from typing import NamedTuple

import numpy as np

from components.core import digests
from components.core.artifacts.evaluation import Check, warning
from components.core.artifacts.fast_engine import TENSORFLOW, FastEngine
from components.core.inference import loading, predictions, scoring, statistics
from components.core.inference.predictions import ByExample
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.metrics import direction_of
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.core.storage.json_file import JsonFile
from components.evaluator.scorer import PARITY_SAMPLE, Scorer, are_close

_INT8_SAMPLE = 24  # The worst mistakes, and the least sure answers, which are those that can flip.
_MOST_CHANGE = 0.1  # Of their probabilities, on average. Past it, surer answers may flip too.
_MOST_LOSS = 0.005
# Rounding flips a few answers either way, and on a small split those alone are half a point.
_SIGNIFICANCE = 0.1


class _Passed(JsonFile):
    """In an evaluation's artifact. It spares a new head on the same network the SavedModel."""

    FILE = "engine-check.json"

    subject: str  # The digest of the network and the classes.
    examples: int


class Checked(NamedTuple):
    scored: Scored  # By the engine that is to be served.
    engine: str
    checks: list[Check]


def score(scorer: Scorer, in_service: str | None) -> Checked:
    """Scores the candidate in its fast engine, or in TensorFlow if that is more accurate.

    `in_service` is the version that serves this very model, if one does.
    """
    model = scorer.examples.model
    if in_service and FastEngine.of_model(model) and not FastEngine.of_model(in_service):
        return Checked(scorer.score(in_service), TENSORFLOW, [])  # It won't be pushed again.
    fast = scorer.score(model)
    name, engine = loading.engine_of(model), FastEngine.of_model(model)
    if engine is None or name == TENSORFLOW:
        return Checked(fast, engine.name if engine else name, [])
    subject = digests.of_values(engine.digest, [(h.name, h.classes) for h in fast.card.heads])
    passed = _earlier(scorer.folder, subject)
    if passed is None or len(fast.raw) >= 2 * passed.examples:
        exact, losses = _compared(scorer, fast, engine)
        if losses:
            scorer.keep(exact, is_int8=False)
            statement = f"In {name}, {'; '.join(losses)}. So TensorFlow serves it, more slowly."
            return Checked(exact, TENSORFLOW, [warning(statement)])
        passed = _Passed(subject=subject, examples=len(fast.raw))
    if scorer.folder:
        passed.save(scorer.folder)
    statement = f"The figures are those of {name}, which loses no accuracy to the SavedModel."
    return Checked(fast, name, [Check(passed=True, statement=statement)])


def _earlier(folder: str | None, subject: str) -> _Passed | None:
    artifacts = SealedArtifact.beside(folder) if folder else ()
    passed = (_Passed.load(artifact.folder) for artifact in artifacts if artifact.has(_Passed.FILE))
    return next((own for own in passed if own.subject == subject), None)


def _compared(scorer: Scorer, fast: Scored, engine: FastEngine) -> tuple[Scored, list[str]]:
    """Asks the SavedModel about a sample and, if that leaves a doubt, about every example."""
    from components.core.inference.tensorflow_model import TensorFlowModel

    examples, saved = scorer.examples, TensorFlowModel(scorer.examples.model)
    sample = scorer.sample(fast, _INT8_SAMPLE if engine.is_int8 else PARITY_SAMPLE)
    asked = predictions.by_example([example.key for example in sample], saved.predict(sample))
    if are_close(asked, fast.raw, fast.card):
        return fast, []
    if _changes_little(asked, fast):
        likely = scoring.score(examples, examples.model, Workers(), saved, fast.raw | asked)
        if not _losses(fast, likely):
            return fast, []
    exact = scoring.score(examples, examples.model, Workers(), saved, asked)
    scorer.through_backbone.update(exact.raw if fast.card.embeddings else ())
    return exact, _losses(fast, exact)


def _changes_little(asked: ByExample, fast: Scored) -> bool:
    for head in fast.card.heads:
        changes = np.concatenate(
            [own[head.name] - fast.raw[k][head.name] for k, own in asked.items()]
        )
        if head.task == "regression":  # In units of the predictions' spread.
            spread = np.std([own[head.name][0] for own in fast.raw.values()], axis=0)
            changes /= spread.clip(1e-12)
        if not np.abs(changes).max(axis=1).mean() <= _MOST_CHANGE:
            return False
    return True


def _losses(fast: Scored, exact: Scored) -> list[str]:
    """States each output on which the fast engine is worse by half a point, and beyond chance."""
    losses = []
    for head in fast.card.heads:
        if (rows := fast.unseen(head)).empty:
            continue
        metric, ours = TASKS[head.task].parts(head, rows, False)
        _, theirs = TASKS[head.task].parts(head, exact.unseen(head), False)
        is_error = direction_of(metric) == "min"
        gains = statistics.by_group(theirs - ours if is_error else ours - theirs, rows.group)
        is_large = -gains.sum() > _MOST_LOSS * (theirs.sum() if is_error else 1)
        if is_large and statistics.chance_of_such_a_loss(gains) < _SIGNIFICANCE:
            figures = f"{ours.sum():.4f}, against the SavedModel's {theirs.sum():.4f}"
            losses.append(f"{head.named(metric)} is {figures}")
    return losses
