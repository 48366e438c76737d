"""The Evaluator's work: scores the candidate and the models that it must measure up to."""

from components.errors import InputError
from components.evaluator import gate, scoring
from components.evaluator.comparison import Rival
from components.evaluator.evaluation import Check, Evaluation
from components.evaluator.scoring import Scored
from components.example_gen.manifest import Manifest
from components.pusher import serving
from components.recipe.schema import Gate
from components.stage.workers import Workers
from components.trainer.export.card import ModelCard


def rivals(folder: str) -> list[serving.Version]:
    """The model in service, and the best earlier ones."""
    found = [first] if (first := serving.baseline(folder)) else []
    wanted = set(first.release.best) - {first.card.id} if first else set()
    for version in serving.standing(folder):
        if not wanted:
            break
        if version.card.id in wanted and version.is_intact:
            wanted.remove(version.card.id)
            found.append(version)
    return found


def assess(
    examples: str, manifest: Manifest, model: str, folder: str, limits: Gate, workers: Workers
) -> tuple[Evaluation, Scored | None]:
    """`folder` holds the pushed versions."""
    card, split = ModelCard.load(model), manifest.held_out
    if split is None:
        return gate.untested(card, limits), None
    candidate = scoring.score(examples, manifest, split, model, card, workers)
    found, earlier, remarks = rivals(folder), [], []
    is_in_service = bool(found) and found[0].card.id == card.id
    for version in [] if is_in_service else found:
        if version.card.id == card.id:
            continue
        try:
            scored = Scored(version.card, {})
            if scoring.shared_outputs(card, version.card):
                scored = scoring.score(examples, manifest, split, version.folder, card, workers)
            earlier.append(Rival(version.number, version is found[0], scored))
        except InputError as error:
            remarks.append(f"Version {version.number} can't be scored on these examples: {error}")
    evaluation = gate.judge(candidate, split, limits, earlier)
    passed = limits.significance is None
    evaluation.checks += [Check(passed=passed, statement=remark) for remark in remarks]
    evaluation.checks += _damage(card, folder, found)
    return evaluation, candidate


def _damage(card: ModelCard, folder: str, found: list[serving.Version]) -> list[Check]:
    """Pushing the damaged model itself again is the mend, so that passes."""
    newest = serving.newest(folder)
    if newest is None or newest.card.id == card.id or newest in found:
        return []
    said = f"Version {newest.number}, which is in service, is damaged, so "
    said += f"version {found[0].number} stands for it." if found else "it can't be compared with."
    return [Check(passed=bool(found), statement=said)]
