"""Says which trials differ beyond chance, and which one to take."""

from collections.abc import Sequence
from typing import NamedTuple

from components.core.inference import statistics
from cropline.tuning.trials import ScoredTrial

# One side of the usual 0.05, since either of two trials may turn out to lead.
SIGNIFICANCE = 0.025
# Looser, since a cheaper model mustn't cost accuracy that the user has without tuning.
SIGNIFICANCE_AGAINST_RECIPE = 0.1
# Partial credit tells smaller differences than right and wrong do, also ones that change no answer.
# So it counts only against a trial that is behind by this much in the score itself.
_WORTH_HAVING = 0.005
_SIGNIFICANCE_OF_CREDIT = 0.1
# With fewer examples, even no error at all leaves room for an error rate of over 1%.
_ENOUGH_EXAMPLES = 300
# Two timings of one model can differ by this much.
_LATENCY_NOISE, _LATENCY_NOISE_MS = 0.2, 1.0


class Difference(NamedTuple):
    lead: float  # Of the first trial's mean score over the second's, on their shared examples.
    chance: float  # How often chance alone would put the first so far behind.


def difference(first: ScoredTrial, second: ScoredTrial, column: str = "score") -> Difference:
    shared = first.scores.join(second.scores[column].rename("other"), how="inner")
    if shared.empty:
        return Difference(0.0, 1.0)
    weights = 1 / shared.groupby("label").score.transform("size") / shared.label.nunique()
    gains = statistics.by_group((shared[column] - shared.other) * weights, shared.group)
    return Difference(float(gains.sum()), statistics.chance_of_such_a_loss(gains))


def is_beaten(trial: ScoredTrial, other: ScoredTrial) -> bool:
    lead, chance = difference(trial, other)
    level = SIGNIFICANCE if other.trial.settings else SIGNIFICANCE_AGAINST_RECIPE
    if lead <= -_WORTH_HAVING and _is_behind_in_credit(trial, other):
        return True
    # With fewer examples a loss is harder to prove, which must not be an advantage.
    return chance < level or (lead < -1e-9 and len(trial.scores) < len(other.scores))


def _is_behind_in_credit(trial: ScoredTrial, other: ScoredTrial) -> bool:
    return difference(trial, other, "credit").chance < _SIGNIFICANCE_OF_CREDIT


def is_unproven(trial: ScoredTrial, trials: Sequence[ScoredTrial]) -> bool:
    """Says whether it has too few examples to show a loss against the user's recipe, and no win."""
    recipe = next((own for own in trials if not own.trial.settings), None)
    if recipe is None or len(trial.scores) >= min(len(recipe.scores), _ENOUGH_EXAMPLES):
        return False
    is_level = not is_beaten(trial, recipe)
    return is_level and difference(recipe, trial).chance >= SIGNIFICANCE_AGAINST_RECIPE


def unbeaten(trials: Sequence[ScoredTrial]) -> list[ScoredTrial]:
    """Returns those that are within chance of the best. If each loses to one, the least beaten."""
    trials = [trial for trial in trials if not is_unproven(trial, trials)]
    losses = [sum(is_beaten(trial, other) for other in trials) for trial in trials]
    worse = [trial for trial, own in zip(trials, losses, strict=True) if own > min(losses)]
    rest = [trial for trial, own in zip(trials, losses, strict=True) if own == min(losses)]
    # A trial whose answers merely scatter more is harder to beat, and no better for it.
    return [trial for trial in rest if all(_is_ahead(trial, other) for other in worse)] or rest


def _is_ahead(trial: ScoredTrial, other: ScoredTrial) -> bool:
    return len(other.scores) < len(trial.scores) or difference(trial, other).lead > 1e-9


def latency(trial: ScoredTrial) -> float:
    return trial.trial.cost.latency_ms if trial.trial.cost else 0.0


def is_faster(trial: ScoredTrial, other: ScoredTrial) -> bool:
    return latency(trial) * (1 + _LATENCY_NOISE) + _LATENCY_NOISE_MS < latency(other)


def winner(trials: Sequence[ScoredTrial]) -> ScoredTrial | None:
    """Returns the fastest of the unbeaten trials. Among equally fast ones, the first tried."""
    good = unbeaten(trials)
    return next((one for one in good if not any(is_faster(other, one) for other in good)), None)
