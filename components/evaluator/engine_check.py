"""Checks on the held-out examples that a model's fast engine is as accurate as its SavedModel.

It does so for a new network, and again when those examples have doubled. It asks the SavedModel
about the worst mistakes, those in rare classes and the least sure answers, and about all only if
those leave a doubt.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.evaluation import Check, warning
from components.core.artifacts.fast_engine import TENSORFLOW, FastEngine
from components.core.features import balance
from components.core.features.heads import Head
from components.core.inference import (
    loading,
    lost_classes,
    pass_or_fail,
    predictions,
    scoring,
    statistics,
)
from components.core.inference.held_out import Example
from components.core.inference.litert_model import LiteRtModel
from components.core.inference.predictions import ByExample
from components.core.inference.scoring import Scored
from components.core.inference.served import ServedModel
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
_SO_TENSORFLOW = "So TensorFlow serves it, more slowly."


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
    if (engine := FastEngine.of_model(model)) is None:
        return Checked(fast, TENSORFLOW, [])
    if loading.engine_of(model) == TENSORFLOW:
        return _beside_a_gpu(scorer, fast, engine)
    subject = digests.of_values(engine.digest, [(h.name, h.classes) for h in fast.card.heads])
    passed = _earlier(scorer.folder, subject)
    statement = f"The figures are those of {engine.name}, which is no worse than the SavedModel."
    checks = [Check(passed=True, statement=statement)]
    if passed is None or len(fast.raw) >= 2 * passed.examples:
        exact = _by_saved_model(scorer, fast, engine)
        if losses := _losses(fast, exact):
            scorer.keep(exact, is_int8=False)
            statement = f"{engine.name} loses to the SavedModel: {losses}. {_SO_TENSORFLOW}"
            return Checked(exact, TENSORFLOW, [warning(statement)])
        if losses := _losses(exact, fast):
            statement = (
                "The SavedModel, which exports and TensorFlow Serving use, loses to "
                f"{engine.name}: {losses}. To train for float, set model.embeddings: float32."
            )
            return Checked(fast, engine.name, [*checks, warning(statement)])
        passed = _Passed(subject=subject, examples=len(fast.raw))
    if scorer.folder:
        passed.save(scorer.folder)
    return Checked(fast, engine.name, checks)


def _beside_a_gpu(scorer: Scorer, scored: Scored, engine: FastEngine) -> Checked:
    """A GPU has scored the SavedModel, so a CPU's float32 engine must give the same answers."""
    on_a_cpu = LiteRtModel(scorer.examples.model, engine)
    if _changes_little(_asked(on_a_cpu, scorer.sample(scored)), scored):
        return Checked(scored, engine.name, [])
    statement = f"{engine.name} doesn't give the SavedModel's answers. {_SO_TENSORFLOW}"
    return Checked(scored, TENSORFLOW, [warning(statement)])


def _asked(model: ServedModel, sample: list[Example]) -> ByExample:
    return predictions.by_example([example.key for example in sample], model.predict(sample))


def _earlier(folder: str | None, subject: str) -> _Passed | None:
    artifacts = SealedArtifact.beside(folder) if folder else ()
    passed = (_Passed.load(artifact.folder) for artifact in artifacts if artifact.has(_Passed.FILE))
    return next((own for own in passed if own.subject == subject), None)


def _by_saved_model(scorer: Scorer, fast: Scored, engine: FastEngine) -> Scored:
    """Returns the SavedModel's answers, or else `fast` if a sample of them leaves no doubt."""
    from components.core.inference.tensorflow_model import TensorFlowModel

    examples, saved = scorer.examples, TensorFlowModel(scorer.examples.model)
    if engine.is_int8:
        sample = scorer.sample(fast, _INT8_SAMPLE, also=_mistakes_in_rare_classes(fast))
    else:
        sample = scorer.sample(fast, PARITY_SAMPLE)
    asked = _asked(saved, sample)
    if are_close(asked, fast.raw, fast.card):
        return fast
    if _changes_little(asked, fast):
        likely = scoring.score(examples, examples.model, Workers(), saved, fast.raw | asked)
        if not (_losses(fast, likely) or _losses(likely, fast)):
            return fast
    exact = scoring.score(examples, examples.model, Workers(), saved, asked)
    scorer.through_backbone.update(exact.raw if fast.card.embeddings else ())
    return exact


def _mistakes_in_rare_classes(scored: Scored) -> list[int]:
    """Returns examples, the rarest class's first. The worst mistakes may hold none of them."""
    numbers: list[int] = []
    for head in (head for head in scored.card.heads if head.task != "regression"):
        rows = lost_classes.are_right(head, scored.unseen(head))
        sizes = rows["name"].map(rows["name"].value_counts())
        is_rare = balance.SKEWED * sizes < sizes.max()
        wrong = rows.assign(size=sizes)[is_rare & ~rows.is_right]
        numbers += wrong.sort_values(["size", "name"]).example.tolist()[:_INT8_SAMPLE]
    return numbers


def _changes_little(asked: ByExample, scored: Scored) -> bool:
    numbers = {head.name for head in scored.card.heads if head.task == "regression"}
    for name, (rows, _) in predictions.as_batch(list(asked.values())).items():
        changes = rows - np.concatenate([scored.raw[key][name] for key in asked])
        if name in numbers:  # In units of the predictions' spread.
            changes /= np.std([own[name][0] for own in scored.raw.values()], axis=0).clip(1e-12)
        if not np.abs(changes).max(axis=1).mean() <= _MOST_CHANGE:
            return False
    return True


def _parts(scored: Scored, head: Head) -> tuple[str, NDArray[np.float64]]:
    """Returns the metric that engines are compared by, and each example's part of it."""
    if pass_or_fail.applies(rows := scored.unseen(head)):
        return "accuracy", pass_or_fail.are_right(rows).to_numpy(float) / len(rows)
    return TASKS[head.task].parts(head, rows, False)


def _losses(first: Scored, second: Scored) -> str:
    """States where the first is worse by half a point and beyond chance, or has lost a class."""
    losses = []
    for head in first.card.heads:
        if (rows := first.unseen(head)).empty:
            continue
        (metric, ours), (_, theirs) = _parts(first, head), _parts(second, head)
        is_error = direction_of(metric) == "min"
        gains = statistics.by_group(theirs - ours if is_error else ours - theirs, rows.group)
        is_large = -gains.sum() > _MOST_LOSS * (theirs.sum() if is_error else 1)
        if is_large and statistics.chance_of_such_a_loss(gains) < _SIGNIFICANCE:
            losses.append(f"{head.named(metric)} {ours.sum():.4f} against {theirs.sum():.4f}")
        losses += lost_classes.find(head, rows, second.unseen(head))
    return ", ".join(losses)
