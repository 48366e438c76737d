import math

import pandas as pd
import pytest

from components.evaluator.directions import GATE_METRICS
from components.evaluator.gate import judge
from components.recipe.schema import Gate
from components.trainer.export.card import ModelCard

CARD = ModelCard.model_construct(cuts_boxes=False)


def judged(labels, predicted, **gate):
    rows = [
        {
            "label": a,
            "predicted": b,
            "label_probability": 0.5 if a == b else 0.25,
            "label_rank": 1 if a == b else 6,
        }
        for a, b in zip(labels, predicted, strict=True)
    ]
    return judge(pd.DataFrame(rows), "val", CARD, Gate(**gate))


def test_the_metrics_are_those_worked_out_by_hand():
    evaluation = judged("aaabb", "aacba")
    assert evaluation.metrics.keys() == GATE_METRICS.keys()
    assert evaluation.metrics == pytest.approx(
        {
            "accuracy": 0.6,
            "balanced_accuracy": 7 / 12,
            "top5_accuracy": 0.6,
            "macro_f1": 2 / 3,
            "loss": 1.4 * math.log(2),
        }
    )
    assert evaluation.per_class["b"].model_dump() == {"precision": 1.0, "recall": 0.5, "count": 2}


@pytest.mark.parametrize(
    ("gate", "refusal"),
    [
        ({"min": {"accuracy": 0.75}, "max": {"loss": 1}}, []),
        ({"min": {"accuracy": 0.76}}, ["accuracy 0.7500 is below gate.min.accuracy (0.76)."]),
        ({"max": {"loss": 0.5}}, ["loss 0.8664 is above gate.max.loss (0.5)."]),
    ],
)
def test_floors_and_ceilings_decide(gate, refusal):
    evaluation = judged("aabb", "aaba", **gate)
    assert [check.statement for check in evaluation.checks if not check.passed] == refusal
    assert evaluation.blessed == (not refusal)


def test_a_model_must_beat_a_constant_answer_by_balanced_accuracy_where_classes_are_skewed():
    assert not judged("aaabb", "aaaaa").blessed
    assert not judged("a" * 19 + "b", "a" * 20).blessed
    assert judged("a" * 19 + "b", "a" * 16 + "bbbb").blessed


def test_with_nothing_held_out_only_the_recipe_can_bless():
    assert not judge(None, None, CARD, Gate()).blessed
    assert judge(None, None, CARD, Gate(allow_untested=True)).blessed
