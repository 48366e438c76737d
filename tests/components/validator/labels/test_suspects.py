import numpy as np
import pytest

from components.core.artifacts.embeddings import unit_length
from components.core.related import neighbours
from components.validator.labels import suspects


def clusters(size, classes=4, apart=3.0, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(size) % classes
    vectors = random.standard_normal((size, 24)) + apart * np.eye(24)[labels]
    return vectors.astype(np.float32), labels


def judged(vectors, targets, groups=None, task="classification"):
    groups = np.arange(len(vectors)) if groups is None else groups
    logits = suspects.out_of_fold_logits(task, vectors, targets, groups)
    return suspects.judge(task, logits, targets)


def one_hot(labels):
    return np.eye(labels.max() + 1, dtype=np.float32)[labels]


def test_changed_labels_come_first_with_their_true_class():
    vectors, labels = clusters(600, apart=4.5)
    given = np.where(np.arange(600) < 30, (labels + 1) % 4, labels)
    result = judged(vectors, one_hot(given))
    assert (np.argsort(-result.wrong)[:30] < 30).sum() >= 28
    assert (result.suggested[:30].argmax(axis=1) == labels[:30]).sum() >= 28
    assert 27 <= (result.wrong > 0.5).sum() <= 33


def test_right_labels_are_not_suspected_because_the_classes_overlap():
    vectors, labels = clusters(1000, apart=1.5)  # The best model is wrong a third of the time.
    assert (judged(vectors, one_hot(labels)).wrong > 0.5).mean() < 0.03


def test_the_frames_of_a_mislabelled_video_do_not_vouch_for_each_other():
    vectors, labels = clusters(80, apart=6)
    vectors, labels, groups = (np.repeat(part, 10, 0) for part in (vectors, labels, np.arange(80)))
    vectors[:10, -1] += 20  # What sets this video apart.
    targets = one_hot(np.where(groups == 0, 1, labels))
    assert (judged(vectors, targets, groups).wrong[:10] > 0.5).all()
    assert not (judged(vectors, targets).wrong[:10] > 0.5).any()


def test_a_missing_tag_and_a_false_one_are_found():
    random = np.random.default_rng(0)
    tags = (random.random((400, 3)) < 0.4).astype(np.float32)
    vectors = (9 * (tags - 0.5) @ np.eye(3, 10) + random.standard_normal((400, 10))).astype("f4")
    given = tags.copy()
    given[:8, 1] = 1 - given[:8, 1]
    result = judged(vectors, given, task="multi_label")
    assert set(np.argsort(-result.wrong)[:8]) == set(range(8))
    assert (result.suggested[:8] == tags[:8]).all()


def test_a_class_too_small_to_learn_is_not_suspected():
    vectors, labels = clusters(200)
    labels[:2] = 4
    assert not judged(vectors, one_hot(labels)).wrong[:2].any()


def test_only_two_names_for_one_thing_are_called_confused():
    vectors, labels = clusters(900, classes=3, apart=4)
    labels = np.where((labels == 2) & (np.arange(900) % 2 == 0), 3, labels)
    logits = suspects.out_of_fold_logits("classification", vectors, one_hot(labels), np.arange(900))
    [(first, second, accuracy)] = suspects.confused_pairs(logits, labels)
    assert (first, second, accuracy) == (2, 3, pytest.approx(0.55, abs=0.07))


def test_the_search_by_cells_finds_most_of_the_nearest_neighbours():
    vectors, _ = clusters(9000, classes=20, apart=5)
    rows = np.arange(len(vectors))
    unit = unit_length(vectors)
    exact = np.argsort(-(unit[:300] @ unit.T), axis=1)[:, 1]
    assert (neighbours.nearest(vectors, vectors, rows, rows).rows[:300, 0] == exact).mean() > 0.85
