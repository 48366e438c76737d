"""The Evaluator's work: scores the candidate and its baselines, and applies the gate."""

from collections import Counter

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.features import balance
from components.core.features.heads import Head
from components.core.inference import scoring
from components.core.inference.scoring import Scored
from components.core.recipe.gate import Gate
from components.core.registry import serving
from components.evaluator import compatibility, engine_check, gate
from components.evaluator.comparison import Baseline
from components.evaluator.scorer import Scorer


def assess(scorer: Scorer, folder: str, limits: Gate) -> tuple[Evaluation, Scored | None]:
    """Returns the evaluation and the predictions. `folder` holds the pushed versions."""
    card, manifest, split = scorer.examples.card, scorer.examples.manifest, scorer.examples.split
    versions = serving.baselines(folder)
    misfit = compatibility.check(card, versions[0]) if versions else None
    refusals, candidate = [misfit] if misfit else [], None
    if split is None:
        evaluation = gate.untested(card, limits)
    else:
        is_in_service = bool(versions) and versions[0].card.id == card.id
        checked = engine_check.score(scorer, versions[0].folder if is_in_service else None)
        candidate, earlier = checked.scored, []
        for version in [] if is_in_service else versions:
            if version.card.id == card.id or not scoring.shared_outputs(card, version.card):
                continue
            try:
                scored = scorer.score(version.folder)
                earlier.append(Baseline(version.number, version is versions[0], scored))
            except InputError as error:
                statement = f"Version {version.number} can't be scored on these examples: {error}"
                refusals += [Check(passed=False, statement=statement)] * (misfit is None)
        skewed = [head.name for head in card.heads if _is_skewed(head, manifest, card)]
        slices = manifest.overview.slices
        evaluation = gate.judge(candidate, split, limits, earlier, skewed, slices)
        evaluation.checks += checked.checks + _damage_checks(card, folder, versions)
        evaluation.engine = checked.engine
    evaluation.checks[:0] = refusals
    return evaluation, candidate


def _is_skewed(head: Head, manifest: Manifest, card: ModelCard) -> bool:
    """Judges by all the data, since a small held-out split is uneven by chance."""
    if head.task != "classification":
        return False
    if profile := manifest.overview.features.get(head.label):
        by_split = (profile.counts or {}).values() if head.by_name else ()
        return balance.is_skewed(sum(map(Counter, by_split), Counter[str]()).values())
    sizes: Counter[str] = Counter()
    for row in manifest.rows("used", ["label", "boxes"]):
        boxes = [box["label"] for box in row["boxes"]]
        sizes.update(boxes if card.cuts_boxes and boxes else [row["label"] or boxes[0]])
    return balance.is_skewed(sizes.values())


def _damage_checks(card: ModelCard, folder: str, versions: list[serving.Version]) -> list[Check]:
    """Reports a damaged model in service, unless the candidate is that same model."""
    newest = serving.newest(folder)
    if newest is None or newest.card.id == card.id or newest in versions:
        return []
    message = f"Version {newest.number}, which is in service, is damaged, so "
    message += (
        f"version {versions[0].number} stands for it." if versions else "it can't be compared with."
    )
    return [Check(passed=bool(versions), statement=message)]
