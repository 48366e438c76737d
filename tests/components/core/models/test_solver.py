import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from components.core.models import solver
from components.core.recipe import load_recipe

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 20)).astype("float32")
SCORES = X[:, :3] + RANDOM.normal(size=(300, 3))
WEIGHTS = RANDOM.uniform(0.5, 2, 300).astype("float32")


def solved(task, targets):
    return solver.solve(solver.Problem(task, X, targets.astype("float32"), WEIGHTS), 10)[:-1].T


def test_classes_tags_and_numbers_get_scikit_learns_solution():
    classes = LogisticRegression(C=0.1).fit(X, SCORES.argmax(1), WEIGHTS).coef_
    assert solved("classification", np.eye(3)[SCORES.argmax(1)]) == pytest.approx(classes, abs=5e-3)
    tags = [LogisticRegression(C=0.1).fit(X, tag > 0, WEIGHTS).coef_[0] for tag in SCORES.T]
    assert solved("multi_label", SCORES > 0) == pytest.approx(np.array(tags), abs=5e-3)
    numbers = Ridge(10).fit(X, SCORES, WEIGHTS).coef_
    assert solved("regression", SCORES) == pytest.approx(numbers, abs=5e-3)


def penalty(inputs, labels, groups):
    ones = np.ones(len(labels), "float32")
    problem = solver.Problem("classification", inputs, np.eye(3, dtype="float32")[labels], ones)
    return solver.cross_validated(problem, list(map(str, groups))).penalty


def test_noisy_labels_get_a_stronger_penalty():
    assert penalty(X, X[:, :3].argmax(1), range(300)) < penalty(X, SCORES.argmax(1), range(300))


def test_copies_in_one_group_do_not_make_memorising_look_good():
    inputs = np.random.default_rng(1).normal(size=(60, 100)).astype("float32").repeat(5, axis=0)
    labels = (np.arange(60) % 3).repeat(5)
    assert penalty(inputs, labels, range(300)) <= 1
    assert penalty(inputs, labels, np.arange(60).repeat(5)) >= 300


@pytest.mark.parametrize("groups", [[0, 0, 0], [0, 1, 2]])
def test_data_too_small_for_folds_still_gets_a_penalty(groups):
    assert penalty(X[:3], np.arange(3), groups) == 100


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        (
            ["train={batch_size: 32, learning_rate: 0.001, label_smoothing: 0.1}"],
            [],
        ),
        (["train.batch_size=8", "model.dropout=0.1"], ["train.batch_size", "model.dropout"]),
        (["outputs={a: {loss: mse}, b: {loss: mae}}"], ["outputs.b.loss"]),
    ],
)
def test_only_a_changed_key_that_the_solver_cannot_honour_needs_the_loop(settings, keys):
    assert load_recipe("x", settings).training.loop_only_keys == keys
