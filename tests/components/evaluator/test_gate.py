import itertools
import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Decisions, Rule, Target
from components.core.features.heads import Head
from components.core.features.values import Feature
from components.core.inference.scoring import Scored
from components.core.inference.statistics import chance_of_such_a_loss
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import DecisionSettings, Gate
from components.core.recipe.metrics import MEANINGS, TASK_METRICS
from components.evaluator.comparison import Baseline
from components.evaluator.gate import judge, untested
from tests.data_sets import plain_head

NAMES = itertools.count(1000)  # By default, each model has data of its own.


def scored_by(head, truths, found, name=None, trained_on=(), digests=None, data=None):
    table = TASKS[head.task].table(head, truths, np.array(found, np.float32))
    name = name or str(next(NAMES))
    table["example"] = table["item"]
    table["group"] = table["digest"] = table.example.map(digests or str)
    table["trained_on"] = table.example.isin(trained_on)
    return Scored(ModelCard(id=name, data=data or name, heads=[head]), {head.name: table})


def scored(labels, predicted, classes="abc", **options):
    found = [
        [0.5 if c == guess else 0.5 / (len(classes) - 1) for c in classes] for guess in predicted
    ]
    if len(classes) == 2:
        found = [[0.9 if c == guess else 0.1 for c in classes] for guess in predicted]
    return scored_by(plain_head(list(classes)), list(labels), found, **options)


def judged(candidate, *earlier, **gate):
    baselines = [Baseline(len(earlier) - n, n == 0, other) for n, other in enumerate(earlier)]
    return judge(candidate, "val", Gate(**gate), baselines)


def refusals(evaluation):
    return [check.statement for check in evaluation.checks if not check.passed]


def with_errors(labels, places):
    return "".join("ba"[label == "b"] if n in places else label for n, label in enumerate(labels))


def test_the_metrics_of_classes_are_those_worked_out_by_hand():
    evaluation = judged(scored("aaabb", "aacba"))
    assert evaluation.metrics.keys() <= TASK_METRICS["classification"].keys()
    assert evaluation.metrics == pytest.approx(
        {
            "accuracy": 0.6,
            "balanced_accuracy": 7 / 12,
            "top5_accuracy": 1,
            "macro_f1": 2 / 3,
            "loss": 1.4 * math.log(2),
            "answered": 1,
        }
    )
    score = evaluation.outputs["label"]
    assert (score.per_class["b"].precision, score.per_class["b"].recall) == (1, 0.5)
    assert score.accuracy_interval == pytest.approx(
        stats.binomtest(3, 5).proportion_ci(method="wilson")
    )


def test_the_metrics_of_tags_and_numbers_are_scikit_learns():
    random = np.random.default_rng(0)
    actual, noise = random.random((200, 2)) + 0.1, random.normal(0, 0.2, (200, 2))
    pair = Feature(dtype="float32", shape=(2,))
    head = Head(name="y", key="", task="regression", loss="mape", label="y", feature=pair)
    guess = actual + noise
    evaluation = judged(scored_by(head, list(actual), guess))
    assert evaluation.metrics == pytest.approx(
        {
            "mae": reference.mean_absolute_error(actual, guess),
            "mse": reference.mean_squared_error(actual, guess),
            "rmse": reference.mean_squared_error(actual, guess) ** 0.5,
            "mape": 100 * reference.mean_absolute_percentage_error(actual, guess),
            "r2": reference.r2_score(actual, guess, multioutput="variance_weighted"),
        }
    )
    best = np.mean([min(np.mean(abs(c - column) / column) for c in column) for column in actual.T])
    assert f"best constant answer ({100 * best:.4f})" in evaluation.checks[0].statement
    head = head.model_copy(update={"task": "multi_label", "classes": ["p", "q"]})
    has, guess = actual > 0.6, guess.clip(0.01, 0.99).round(1).clip(0.01, 0.99)
    tags = [set(np.array(head.classes)[row]) for row in has]
    assert judged(scored_by(head, tags, guess)).metrics == pytest.approx(
        {
            "auc": reference.roc_auc_score(has, guess),
            "binary_accuracy": (has == (guess > 0.5)).mean(),
            "macro_f1": reference.f1_score(has, guess > 0.5, average="macro"),
            "loss": reference.log_loss(has.ravel(), guess.ravel()),
        }
    )


@pytest.mark.parametrize(
    ("gate", "refusal"),
    [
        ({"min": {"accuracy": 0.75}, "max": {"loss": 1}}, []),
        ({"min": {"accuracy": 0.76}}, ["accuracy 0.7500 is below gate.min.accuracy (0.76)."]),
        ({"max": {"loss": 0.5}}, ["loss 0.8664 is above gate.max.loss (0.5)."]),
        ({"min_class_recall": 0.6}, []),
        (
            {"min_class_recall": 0.6, "min_class_examples": 2},
            ["recall is below gate.min_class_recall (0.6) for b (0.500)."],
        ),
    ],
)
def test_floors_and_ceilings_decide(gate, refusal):
    evaluation = judged(scored("aabb", "aaba"), significance=None, **gate)
    assert (refusals(evaluation), evaluation.blessed) == (refusal, not refusal)


def test_a_model_must_beat_a_constant_answer_by_balanced_accuracy_where_classes_are_skewed():
    assert not judged(scored("aaabb", "aaaaa")).blessed
    assert not judged(scored("a" * 19 + "b", "a" * 20)).blessed
    assert judged(scored("a" * 190 + "b" * 10, "a" * 160 + "b" * 40)).blessed


def test_with_nothing_held_out_only_the_recipe_can_bless():
    assert not untested(ModelCard(), Gate()).blessed
    assert untested(ModelCard(), Gate(allow_untested=True)).blessed
    assert not judged(scored("ab", "ab", trained_on=[0, 1])).blessed


@pytest.mark.parametrize(("lost", "won"), [(5, 0), (9, 3), (30, 25), (140, 110)])
def test_the_paired_test_is_mcnemars_for_single_images(lost, won):
    exact = stats.binomtest(won, lost + won, alternative="less").pvalue
    gains = np.array([-1.0] * lost + [1.0] * won + [0.0] * 50)
    assert chance_of_such_a_loss(gains) == pytest.approx(exact, abs=0.008)


LABELS = "ab" * 100


def test_a_model_that_is_worse_beyond_chance_is_refused_with_the_figures():
    in_service = scored(LABELS, LABELS)
    assert judged(scored(LABELS, with_errors(LABELS, range(3))), in_service).blessed
    worse = scored(LABELS, with_errors(LABELS, range(8)))
    [refusal] = refusals(judged(worse, in_service))
    assert "accuracy 0.9600 against 1.0000 of version 1 (in service) is worse, beyond" in refusal
    assert judged(worse, in_service, significance=None).blessed
    assert not judged(worse, in_service, significance=None, max_drop={"accuracy": 0.03}).blessed


def test_the_crops_of_one_image_count_as_one_trial():
    options = {"digests": lambda example: str(example // 10)}
    worse = scored(LABELS, with_errors(LABELS, range(10)), **options)
    assert judged(worse, scored(LABELS, LABELS, **options)).blessed


def test_one_class_may_not_fall_while_the_others_rise():
    in_service = scored(LABELS, with_errors(LABELS, range(0, 40, 2)))
    candidate = scored(LABELS, with_errors(LABELS, range(1, 40, 2)))
    assert judged(candidate, in_service).blessed
    [refusal] = refusals(judged(candidate, in_service, max_class_drop=0.1))
    assert "for b (1.000 to 0.800)" in refusal


def test_what_either_model_was_trained_on_is_left_out_and_counted():
    candidate = scored(LABELS, with_errors(LABELS, range(20)), trained_on=[198, 199])
    evaluation = judged(candidate, scored(LABELS, LABELS, trained_on=range(20)))
    [comparison] = evaluation.comparisons
    assert (evaluation.examples, evaluation.left_out) == (198, 2)
    assert (comparison.examples, comparison.left_out, evaluation.blessed) == (178, 20, True)


def test_classes_are_compared_by_name_and_a_new_one_is_judged_by_floors():
    labels = LABELS + "0" * 12
    in_service = scored(labels, LABELS + "a" * 12, classes="ab")
    candidate = scored(labels, LABELS + "0" * 4 + "a" * 8, classes="0ab")
    evaluation = judged(candidate, in_service)
    assert (evaluation.blessed, evaluation.comparisons[0].examples) == (True, 200)
    assert evaluation.warnings[0].startswith(
        "The new class 0 has a recall of 0.33, on 12 examples."
    )
    assert (
        "(in service), leaving out the new class 0, is no worse" in evaluation.checks[-1].statement
    )
    assert not judged(candidate, in_service, min_class_recall={"0": 0.5}).blessed
    assert judged(candidate, in_service, min_class_recall={"a": 0.5}).blessed
    assert not judged(candidate, in_service, min_class_recall=0.5).blessed


@pytest.mark.parametrize("gate", [{}, {"significance": None, "max_drop": {"accuracy": 0.02}}])
def test_twenty_slightly_worse_candidates_lose_about_as_much_as_one_may(gate):
    models = {
        str(n): scored(LABELS, with_errors(LABELS, range(10 + n)), name=str(n)) for n in range(21)
    }
    most_for_one = max(n for n in range(21) if judged(models[str(n)], models["0"], **gate).blessed)
    in_service, best = "0", ["0"]
    for name in list(models)[1:]:
        assert judged(models[name], models[str(int(name) - 1)], **gate).blessed
        baselines = (models[other] for other in dict.fromkeys([in_service, *best]))
        if (evaluation := judged(models[name], *baselines, **gate)).blessed:
            in_service, best = name, evaluation.best
    # The test against the best so far allows for that model's luck, and max_drop doesn't.
    assert (most_for_one, int(in_service)) == (4, 4 if gate else 5)


def test_on_unchanged_data_a_lower_score_is_refused_and_an_equal_one_is_not():
    in_service = scored(LABELS, with_errors(LABELS, [0]), data="same")
    lower = scored(LABELS, with_errors(LABELS, [1, 2]), data="same")
    assert "worse on the same data" in "".join(refusals(judged(lower, in_service)))
    assert judged(lower, in_service, must_improve=False).blessed
    assert judged(scored(LABELS, with_errors(LABELS, [1]), data="same"), in_service).blessed


def test_a_few_examples_cannot_hide_a_large_loss_and_the_verdict_says_what_they_can():
    labels = "ab" * 15
    in_service = scored(labels, labels)
    much_worse = scored(labels, with_errors(labels, range(4)))  # Its p is 0.06.
    assert "worse by more than 0.08" in "".join(refusals(judged(much_worse, in_service)))
    assert judged(much_worse, in_service, max_drop={"accuracy": 0.2}).blessed
    equal = judged(scored(labels, labels), in_service)
    # With no difference in 30 examples, the rule of three leaves 3 in 30.
    assert equal.checks[-1].statement.endswith("could have missed a loss of up to 0.1.")


def test_each_comparison_states_the_level_that_it_had():
    earlier = Baseline(30, True, scored(LABELS, LABELS)), Baseline(2, False, scored(LABELS, LABELS))
    evaluation = judge(scored(LABELS, with_errors(LABELS, range(6))), "val", Gate(), earlier)
    in_service, best = (check.statement for check in evaluation.checks[-2:])
    assert "beyond chance (p = 0.016, at a level of 0.021)" in in_service
    assert "within chance (p = 0.016, at a level of 0.0017)" in best
    assert [other.level for other in evaluation.comparisons] == pytest.approx([0.021, 0.05 / 30])


def deciding(predicted, unknown=0, recall=None):
    """A model of LABELS that calls its last examples unknown, with a target for a's recall."""
    model = scored(LABELS, predicted)
    [head], table = model.card.heads, model.tables["label"]
    table["abstained"] = [None] * (len(table) - unknown) + ["unknown"] * unknown
    table["decision"] = table.predicted.where(table.abstained.isna())
    facts = {"output": "label", "metric": "recall", "name": "a", "examples": 100}
    model.card.decisions = Decisions(
        settings=DecisionSettings(unknown=0.02),
        rules={"label": Rule.plain(head)},
        targets=[Target(**facts, wanted=recall, supported=recall)] if recall else [],
    )
    return model


def test_a_target_that_is_missed_beyond_chance_refuses_the_model():
    near = judged(deciding(with_errors(LABELS, range(0, 26, 2)), recall=0.9))
    assert (near.blessed, "within chance" in near.warnings[0]) == (True, True)
    far = deciding(with_errors(LABELS, range(0, 80, 2)), recall=0.9)
    assert "give 0.600, and miss the target of 0.9" in "".join(refusals(judged(far)))
    exact = stats.binomtest(87, 100, 0.9, alternative="less").pvalue
    assert near.outputs["label"].decisions.targets[0].p_value == pytest.approx(exact)


def test_a_rate_of_unknown_far_above_the_stated_one_refuses_the_model():
    assert judged(deciding(LABELS, unknown=10)).blessed
    assert "calls 23.5% of these images unknown" in "".join(refusals(judged(deciding(LABELS, 47))))


def test_the_served_class_is_scored_and_its_cost_is_told_first():
    model = deciding(LABELS, recall=0.9)
    model.tables["label"].loc[:59, ["predicted", "decision"]] = "a"
    evaluation = judged(model)
    assert evaluation.metrics["accuracy"] == 0.85
    assert "take accuracy from 1.000 down to 0.850" in evaluation.warnings[0]


@pytest.mark.parametrize("classes", ["xy", "ax"])
def test_a_model_that_cannot_be_compared_with_the_one_in_service_is_refused(classes):
    in_service = scored(LABELS, LABELS.replace("a", classes[0]).replace("b", classes[1]), classes)
    for gate in ({}, {"significance": None}):
        evaluation = judged(scored(LABELS, LABELS), in_service, **gate)
        assert "share too few classes" in "".join(refusals(evaluation))


def test_the_report_can_explain_each_metric():
    assert {name for names in TASK_METRICS.values() for name in names} == MEANINGS.keys()
