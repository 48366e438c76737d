import numpy as np
import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.inference.scoring import Scored
from components.core.inference.tasks import classification
from components.evaluator import measuring
from cropline.exporting import fidelity
from tests.data_sets import plain_head

LABELS = np.arange(200) % 2


def scored(wrong, labels=LABELS):
    head, answers = plain_head(["a", "b"]), labels.copy()
    answers[wrong] ^= 1
    rows = classification.table(head, ["ab"[n] for n in labels], np.eye(2, dtype="f4")[answers])
    rows = rows.assign(example=rows["item"], group=rows["item"], trained_on=False)
    return Scored(ModelCard(heads=[head]), {"label": rows})


def check(wrong, before=slice(20), labels=LABELS):
    both = scored(wrong, labels), scored(before, labels)
    fidelity.check(*(measuring.measure(own, "val", ()) for own in both), *both)


def test_a_file_may_lose_two_points_and_no_more():
    check(slice(23))
    with pytest.raises(InputError, match=r"accuracy is 0\.875, and the model's is 0\.900"):
        check(slice(25))


def test_other_answers_are_refused_though_the_score_is_the_same():
    with pytest.raises(InputError, match="40 of 200 answers have changed"):
        check(slice(20, 40))


def test_a_file_that_loses_a_rare_class_is_refused_though_its_accuracy_holds():
    labels = (np.arange(200) < 5).astype(int)
    check(slice(2), slice(0), labels)
    with pytest.raises(InputError, match="wrong on 3 more of the 5 examples of b"):
        check(slice(3), slice(0), labels)
