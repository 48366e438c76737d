import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from components.core.artifacts.embeddings import FeatureGroup
from components.core.errors import InputError
from components.core.features.heads import head_of
from components.core.features.profiles import Profile
from components.core.inference.tasks.classification import quadratic_kappa
from components.core.models import projection, solver
from components.core.recipe import load_recipe
from components.core.storage import records
from components.trainer.head_solving import HeadSolver

GROUPS = [FeatureGroup(width=30, depth=n, is_own=n == 0) for n in range(5)]


def head(*settings, classes="abc"):
    training = load_recipe("x", settings).training
    profile = Profile.of_classes({"train": dict.fromkeys(classes, 1)})
    return training, head_of("label", training.all_outputs, {"label": profile})


def examples(telling, number=700):
    """Only the group `telling` says anything of the class."""
    random = np.random.default_rng(0)
    labels, vectors = np.arange(number) % 3, random.normal(size=(number, 150))
    vectors[:, 30 * telling : 30 * telling + 30] += 0.5 * random.normal(size=(3, 30))[labels]
    return (vectors * random.uniform(1, 9, 150) + 5).astype("float32"), labels


def accuracy(vectors, labels, groups, train=100):
    training, own = head()
    stored = [records.serialize({"label": ["abc"[n]]}) for n in labels[:train]]
    rows = pd.DataFrame({"labels": stored, "group": range(train)})
    fitted = HeadSolver(training, [own], {"label": None}, rows, vectors.__getitem__, ".", groups)
    kernel, bias = fitted.solved()["label"]
    return ((vectors[train:] @ kernel + bias).argmax(axis=1) == labels[train:]).mean()


@pytest.mark.parametrize("telling", [0, 3])
def test_a_wide_head_is_as_good_as_one_that_was_told_the_group(telling):
    vectors, labels = examples(telling)
    told = accuracy(vectors[:, 30 * telling :][:, :30].copy(), labels, GROUPS[:1])
    unweighed = accuracy(vectors, labels, [FeatureGroup(width=150)])
    assert accuracy(vectors, labels, GROUPS) > told - 0.015 > unweighed


def test_a_classs_weight_multiplies_its_odds_also_out_of_fold():
    vectors, labels = examples(0, 60)
    training, own = head("train.class_weights={a: 4}")
    stored = [records.serialize({"label": ["abc"[n]]}) for n in labels]
    rows = pd.DataFrame({"labels": stored, "group": range(60)})
    plain, weighed = (
        HeadSolver(training, [own], {"label": weights}, rows, vectors.__getitem__, ".", GROUPS)
        for weights in (None, [4, 1, 1])
    )
    wanted = pytest.approx([np.log(4), 0, 0], abs=0.01)
    assert weighed.solved()["label"].bias - plain.solved()["label"].bias == wanted
    assert (weighed.out_of_fold_logits()["label"] - plain.out_of_fold_logits()["label"])[
        0
    ] == wanted


def test_examples_that_are_copies_come_last_in_the_sample():
    related = np.array([0] * 50 + [1, 2, 3])
    assert sorted(related[projection.sample_of(related)[:4]]) == [0, 1, 2, 3]


def test_labels_that_never_vary_leave_the_weights_usable():
    parts = np.hsplit(examples(0, 30)[0] / 9, 5)
    assert projection.group_shares(parts, np.ones((30, 1), "float32")).sum() == pytest.approx(1)


def test_an_order_brings_the_answers_nearer_to_the_grades():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1150, 40)).astype("float32")
    grades = np.digitize(inputs[:, :9].sum(axis=1) / 3, [-0.9, -0.3, 0.3, 0.9])
    targets, ones = np.eye(5, dtype="float32")[grades], np.ones(len(grades), "float32")

    def kappa(is_ordered):
        problem = solver.Problem("classification", inputs, targets, ones, is_ordered)
        train, test = problem.rows(slice(150)), problem.rows(slice(150, None))
        parameters = solver.solve(train, solver.cross_validated(train, np.arange(150)).penalty)
        answers = test.logits(parameters).argmax(axis=1)
        rows = pd.DataFrame({"label": grades[150:], "predicted": answers}).astype(str)
        ours = quadratic_kappa(list("01234"), rows)
        assert ours == pytest.approx(cohen_kappa_score(grades[150:], answers, weights="quadratic"))
        return ours

    assert kappa(True) > kappa(False) + 0.05


def test_an_order_gives_the_classes_and_must_name_them_all():
    _, ordered = head("outputs.label.order=[2, 10, 0, 5]", classes=["0", "10", "2"])
    assert (ordered.classes, ordered.is_ordered) == (["2", "10", "0", "5"], True)
    with pytest.raises(InputError, match=r"outputs\.label\.order lacks b"):
        head("outputs.label.order=[a, c]")
    with pytest.raises(InputError, match="order is for classification"):
        head("outputs.label={task: regression, order: [a]}")
    with pytest.raises(InputError, match="no metric kappa"):
        head("gate.min.kappa=0.5")
