import numpy as np

from components.core.artifacts.card import ModelCard
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.evaluator import engine_check
from tests.data_sets import plain_head

LABELS = (np.arange(2000) < 6).astype(int)


def scored(wrong, task="classification"):
    head, answers = plain_head(["a", "b"]).model_copy(update={"task": task}), LABELS.copy()
    answers[wrong] ^= 1
    rows = TASKS[task].table(head, ["ab"[n] for n in LABELS], np.eye(2, dtype="f4")[answers])
    rows = rows.assign(example=rows["item"], group=rows["item"], trained_on=False)
    return Scored(ModelCard(heads=[head]), {"label": rows})


def test_an_engine_that_loses_a_rare_class_or_tag_is_worse_though_its_accuracy_holds():
    for task in ("classification", "multi_label"):
        exact = scored([], task)
        assert engine_check._losses(scored([0, 1], task), exact) == ""
        lossy = scored([0, 1, 2, 3], task)
        assert engine_check._losses(lossy, exact) == "wrong on 4 more of the 6 examples of b"
        assert engine_check._losses(exact, lossy) == ""


def test_a_rare_class_is_asked_about_however_many_other_mistakes_there_are():
    assert engine_check._mistakes_in_rare_classes(scored([1, 4, *range(100, 200)])) == [1, 4]
