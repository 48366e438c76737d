import itertools

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Decisions, Passing, PatchScore, Rule, Target
from components.core.inference import pass_or_fail
from components.core.inference.scoring import Scored
from components.core.inference.tasks import classification
from components.core.recipe.gate import DecisionSettings, Gate
from components.evaluator import compatibility
from components.evaluator.comparison import Baseline
from components.evaluator.gate import judge
from tests.data_sets import plain_head

NAMES = itertools.count()
GOOD = np.linspace(0, 1, 200, endpoint=False)  # A threshold of 0.97 fails 5 of them.


def model(good=GOOD, defects=(), threshold=0.97, classes=("good",), limit=0.05, group=1):
    """Returns the predictions of a model that gave these scores. Every other defect is a crack."""
    head, name = plain_head(list(classes)), str(next(NAMES))
    labels = ["good"] * len(good) + [("crack", "dent")[n % 2] for n in range(len(defects))]
    chances = np.tile(np.float32(np.array(classes) == "good"), (len(labels), 1))
    rows = classification.table(head, labels, chances)
    rows = rows.assign(example=rows["item"], group=rows["item"] // group, trained_on=False)
    rows = rows.assign(decision="good", is_defect=rows.label != "good")
    rows["defect_score"] = np.concatenate([good, defects])
    rows["passed"] = rows.defect_score <= threshold
    facts = {"metric": "false_alarms", "wanted": limit, "supported": limit, "examples": 200}
    decisions = Decisions(
        settings=DecisionSettings(),
        rules={"label": Rule.plain(head)},
        targets=[Target(output="label", **facts)],
        passing=Passing(output="label", good=["good"], threshold=threshold),
    )
    return Scored(ModelCard(id=name, data=name, heads=[head], decisions=decisions), {"label": rows})


def judged(candidate, earlier=None, slices=(), **gate):
    baselines = [Baseline(1, True, earlier)] if earlier else []
    return judge(candidate, "test", Gate(**gate), baselines, slices=slices)


def catching(number, of=40):
    """Returns the scores of defects, of which the rest are just missed."""
    return [2.0] * number + [0.96] * (of - number)


def test_the_metrics_are_scikit_learns_and_the_counts_open_the_report():
    scored = model(defects=[0.1, 0.5, 0.5, 2, 2, 2, 2, 2, 2, 2])
    evaluation, rows = judged(scored), scored.tables["label"]
    assert evaluation.metrics["auroc"] == pytest.approx(
        roc_auc_score(rows.is_defect, rows.defect_score)
    )
    assert (evaluation.metrics["caught"], evaluation.metrics["false_alarms"]) == (0.7, 0.025)
    score = evaluation.pass_or_fail
    assert score.sentence == "Catches 7 of 10 defects, and fails 5 of 200 good parts."
    assert {kind: rate.failed for kind, rate in score.by_kind.items()} == {"crack": 3, "dent": 4}
    assert score.caught.interval == pytest.approx(
        stats.binomtest(7, 10).proportion_ci(method="wilson")
    )
    assert (evaluation.blessed, evaluation.summary().main_metrics) == (True, ["auroc"])


@pytest.mark.parametrize(("shift", "defects", "group"), [(1, 30, 1), (3, 10, 1), (1.5, 12, 5)])
def test_the_interval_of_auroc_holds_the_true_one(shift, defects, group):
    random, true = np.random.default_rng(0), special.ndtr(shift / 2**0.5)
    rows = model(GOOD[: 40 * group], np.zeros(defects * group), group=group).tables["label"]
    intervals = []
    for _ in range(60):
        noise = random.normal(size=len(rows) // group).repeat(group)
        rows["defect_score"] = noise + shift * rows.is_defect
        intervals.append(pass_or_fail.score(rows).auroc_interval)
    low, high = np.transpose(intervals)
    assert (((low <= true) & (true <= high)).mean() >= 0.9, (high - low).mean() < 0.3) == (1, 1)


def test_with_no_defect_held_out_the_false_alarms_are_checked_and_the_rest_is_unmeasured():
    evaluation = judged(model(), model())
    assert evaluation.blessed
    assert evaluation.metrics.keys() & {"auroc", "caught", "false_alarms"} == {"false_alarms"}
    assert evaluation.warnings[0].startswith("The catch rate is unmeasured")
    [refusal] = judged(model(threshold=0.8)).refusals
    assert "give 0.195, and miss the target of 0.05 for the share of good parts" in refusal
    [refusal] = judged(model(), min={"caught": 0.9}).refusals
    assert refusal.startswith("caught is unmeasured")


@pytest.mark.parametrize(("defects", "is_blessed"), [(0, False), (4, False), (20, True)])
def test_a_threshold_that_odd_parts_have_set_needs_defects_to_show_it(defects, is_blessed):
    scored = model(defects=[2.0] * defects)
    scored.card.passing.odd_parts = 12
    evaluation = judged(scored)
    assert evaluation.blessed == is_blessed
    assert is_blessed or evaluation.refusals[0].startswith("12 parts that are labelled good")


def test_scores_that_say_nothing_are_refused_unless_the_defects_are_too_few_to_tell():
    assert "failing parts at random" in judged(model(defects=GOOD[::10])).refusals[0]
    assert "could be chance" in judged(model(defects=[*GOOD[::20], 2])).refusals[0]
    few = judged(model(defects=[0.5, 0.6]))
    assert (few.blessed, "rests on 2 independent defects" in few.warnings[-1]) == (True, True)
    assert "holds no good part" in judged(model([], catching(40))).refusals[0]


def test_models_are_compared_by_what_they_catch_whatever_classes_they_know():
    earlier, classes = model(defects=catching(38)), ("crack", "good")
    evaluation = judged(model(defects=catching(39), classes=classes), earlier)
    [compared] = evaluation.comparisons
    assert (evaluation.blessed, compared.examples, compared.earlier["caught"]) == (True, 240, 0.95)
    assert "accuracy" not in compared.p_values
    assert judged(model(defects=catching(35), classes=classes), earlier).blessed
    refusals = judged(model(defects=catching(25), classes=classes), earlier).refusals
    assert "caught 0.6250 against 0.9500 of version 1" in refusals[-1]
    [refusal] = judged(model(defects=[2.0] * 25 + [0.3] * 15, limit=0.04), earlier).refusals
    assert refusal.startswith("auroc")


def test_catching_fewer_is_no_fault_with_a_new_target_or_beside_a_model_that_missed_it():
    defects = catching(20)
    assert judged(model(defects=defects), model(defects=defects, threshold=0.8)).blessed
    earlier = model(defects=defects, threshold=0.955, limit=0.1)
    assert judged(model(defects=defects), earlier).blessed


def test_missing_all_of_a_few_defects_is_refused_though_the_earlier_model_was_unlucky():
    unlucky = model(GOOD[::5], catching(4, of=4), threshold=0.9)  # It fails 3 of 40 good parts.
    [refusal] = judged(model(GOOD[::5], catching(4, of=4), threshold=3), unlucky).refusals
    assert refusal.startswith("caught 0.0000 against 1.0000")


def test_a_slice_with_no_defect_comes_last_and_meets_no_floor_on_catching():
    scored = model(defects=catching(30))
    scored.tables["label"]["camera"] = ["a"] * 100 + ["b"] * 140
    evaluation = judged(scored, slices=["camera"], min_slice={"caught": 0.8})
    assert [own.value for own in evaluation.slices] == ["b", "a"]
    assert evaluation.refusals[0].endswith("for camera b (0.750).")


def test_a_model_without_passed_does_not_fit_the_clients_of_one_with_it():
    passing = model().card
    plain = passing.model_copy(update={"decisions": None})
    in_service = lambda card: compatibility.Version(1, "", card, None)  # noqa: E731
    assert "lacks the output passed" in compatibility.check(plain, in_service(passing)).statement
    assert compatibility.check(passing, in_service(plain)) is None
    remembering = passing.model_copy(deep=True)
    remembering.passing.patches = PatchScore(depths=[1], log_odds=0, offset=0)
    assert "no memory" in compatibility.check(passing, in_service(remembering)).statement
