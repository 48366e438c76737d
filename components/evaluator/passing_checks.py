"""The gate's checks of whether a model tells defects from good parts."""

from collections.abc import Iterator

import pandas as pd

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation, stated_chance, warning
from components.core.errors import count
from components.core.inference import pass_or_fail
from components.core.recipe.gate import Gate
from components.evaluator.checks import CHANCE

# With fewer held-out defects, even a good model often can't be told from chance. Refusing it would
# punish a line for labelling its first ones.
_FEWEST_DEFECTS = 5


def of_what_is_unmeasured(evaluation: Evaluation) -> Iterator[Check]:
    if (score := evaluation.pass_or_fail) is None:
        return
    if not score.caught.count:
        yield warning(
            f"The catch rate is unmeasured: {evaluation.split} holds no bad part. Only the false "
            "alarms are checked. Label some defects to learn how many it catches."
        )
    if not score.false_alarms.count:
        yield warning(f"The false alarms are unmeasured: {evaluation.split} holds no good part.")


def of_odd_parts(card: ModelCard, rows: pd.DataFrame, split: str) -> Iterator[Check]:
    """Refuses a threshold that odd parts have set, unless defects show what it still catches."""
    odd = card.passing.odd_parts if card.passing else 0
    if odd and rows.group[rows.is_defect].nunique() < _FEWEST_DEFECTS:
        yield Check(
            passed=False,
            statement=f"{odd:,} parts that are labelled good lie far from all the others, and set "
            f"the threshold so high that defects may pass. {split} holds too few defects to tell. "
            "The Trainer's warning names the parts. Move the bad ones out, add more like the good "
            "ones, or let them fail with a higher decision.max_false_alarms.",
        )


def of_verdicts(rows: pd.DataFrame, split: str, gate: Gate) -> Iterator[Check]:
    """Checks that it fails defects more often than good parts, and not by chance."""
    if rows.is_defect.all():
        statement = f"{split} holds no good part, so a model that fails all would look perfect."
        yield Check(passed=False, statement=f"{statement} Hold some out.")
        return
    if not (defects := rows.group[rows.is_defect].nunique()):
        return
    metrics = pass_or_fail.metrics(rows)
    is_better = metrics["caught"] > metrics["false_alarms"]
    statement = (
        f"caught {metrics['caught']:.4f} is {'above' if is_better else 'no higher than'} "
        f"false_alarms {metrics['false_alarms']:.4f}, so it does {'' if is_better else 'no '}"
        "better than failing parts at random."
    )
    checks = [Check(passed=is_better, statement=statement)]
    if is_better and gate.significance is not None:
        chance = pass_or_fail.chance_of_such_a_ranking(rows)
        verb = "beats" if chance <= CHANCE else "could be"
        test = stated_chance(chance, CHANCE)
        statement = f"auroc {metrics['auroc']:.4f} {verb} chance ({test})."
        checks.append(Check(passed=chance <= CHANCE, statement=statement))
    if defects >= _FEWEST_DEFECTS:
        yield from checks
        return
    yield from (check if check.passed else warning(check.statement) for check in checks)
    yield warning(
        f"The catch rate rests on {count(defects, 'independent defect')}, which is too few to "
        "judge it by."
    )
