import numpy as np

from components.core.models.solver import Problem
from components.trainer.learning_curves import curve
from tests.data_sets import plain_head


def curve_of(centres, size=600):
    random = np.random.default_rng(0)
    labels = np.arange(size) % len(centres)
    inputs = (centres[labels] + random.normal(size=(size, centres.shape[1]))).astype(np.float32)
    problem = Problem(
        "classification",
        inputs,
        np.eye(len(centres), dtype=np.float32)[labels],
        np.ones(size, np.float32),
    )
    return curve(plain_head(list("abc")), problem, 100.0, np.arange(size))


def test_more_labels_help_the_classes_that_are_hard_to_tell_apart():
    centres = np.zeros((3, 1000))
    centres[0, :100], centres[1] = 2, 0.09
    result = curve_of(centres)
    assert result.examples == [60, 120, 240, 480]
    assert result.is_rising
    assert result.rising_classes
    assert result.rising_classes.keys() <= {"b", "c"}


def test_more_labels_do_not_help_classes_that_are_told_apart_already_or_never():
    for centres, score in ((20 * np.eye(3), 1), (np.zeros((3, 3)), 1 / 3)):
        result = curve_of(centres)
        assert abs(result.scores[-1] - score) < 0.07
        assert not result.is_rising
