"""How often the gate errs, in seeded simulations."""

import numpy as np
import pytest

from components.core.artifacts.card import ModelCard
from components.core.inference import statistics
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate
from components.evaluator.comparison import level
from components.evaluator.gate import Circumstances, judge
from tests.data_sets import plain_head

SINGLE, TWENTY_OF_25 = np.arange(1000), np.arange(500) // 25
UNEVEN = np.repeat(np.arange(60), np.random.default_rng(0).geometric(0.15, 60) ** 2 // 4 + 1)


def is_blessed(labels, guesses, groups, classes, epochs=1):
    head = plain_head([str(n) for n in range(classes)])
    table = TASKS[head.task].table(head, labels.astype(str), np.eye(classes, dtype="f4")[guesses])
    table = table.assign(example=table["item"], group=groups, trained_on=False)
    scored = Scored(ModelCard(heads=[head]), {head.name: table})
    return judge(scored, "val", Gate(), (), Circumstances(epochs=epochs)).blessed


@pytest.mark.parametrize(
    ("shares", "size", "group", "epochs"),
    [
        ([0.5, 0.5], 100, 1, 1),
        ([0.25] * 4, 100, 1, 10),
        ([0.8, 0.15, 0.05], 48, 1, 10),
        ([0.5, 0.5], 500, 25, 1),
    ],
    ids=["guesses", "best-of-ten-epochs", "skewed", "groups"],
)
def test_noise_is_blessed_in_at_most_7_percent_of_trials(shares, size, group, epochs):
    random, classes, blessed = np.random.default_rng(0), len(shares), []
    for _ in range(150):
        labels = random.choice(classes, size // group, p=shares).repeat(group)
        tries = random.integers(classes, size=(epochs, size // group)).repeat(group, axis=1)
        best = tries[((tries == labels) / np.bincount(labels)[labels]).sum(axis=1).argmax()]
        blessed.append(is_blessed(labels, best, np.arange(size) // group, classes, epochs))
    assert np.mean(blessed) <= 0.07


def test_5_of_4026_in_a_thousand_classes_is_chance_and_a_small_sure_model_is_not():
    labels = np.random.default_rng(0).integers(1000, size=4026)
    guesses = np.where(np.arange(4026) < 5, labels, (labels + 1 + np.arange(4026) % 999) % 1000)
    assert not is_blessed(labels, guesses, np.arange(4026), 1000)
    assert is_blessed(np.arange(12) % 3, np.arange(12) % 3, np.arange(12), 3, epochs=60)


def hits(random, groups, accuracy):
    """Each group has a difficulty of its own, for each model anew."""
    if groups[-1] == len(groups) - 1:
        return (random.random(len(groups)) < accuracy).astype(float)
    own = random.beta(4 * accuracy, 4 * (1 - accuracy), groups[-1] + 1)
    return (random.random(len(groups)) < own[groups]).astype(float)


def refusals(random, groups, accuracies):
    """Retrains at each accuracy, and keeps the model in service and the best as the gate does."""
    in_service = best = hits(random, groups, accuracies[0])
    versions = 1
    for accuracy in accuracies[1:]:
        own = hits(random, groups, accuracy)
        earlier = [(in_service, True)] + [(best, False)] * (best is not in_service)
        yield (
            is_refused := any(
                own.sum() < other.sum()
                and statistics.chance_of_such_a_loss(statistics.by_group(own - other, groups))
                < level(0.05, is_in_service, versions)
                for other, is_in_service in earlier
            )
        )
        if not is_refused:
            in_service, versions = own, versions + 1
            best = own if own.sum() >= best.sum() else best


@pytest.mark.parametrize("groups", [SINGLE, TWENTY_OF_25], ids=["single", "groups"])
def test_an_equally_good_model_is_refused_in_at_most_7_percent_also_after_30_retrainings(groups):
    random = np.random.default_rng(0)
    refused = np.array([list(refusals(random, groups, [0.85] * 31)) for _ in range(150)])
    assert max(refused[:, :5].mean(), refused[:, 5:15].mean(), refused[:, -5:].mean()) <= 0.07


def test_a_point_lost_at_each_retraining_is_stopped_by_the_sixth():
    random, accuracies = np.random.default_rng(0), 0.85 - 0.01 * np.arange(7)
    assert np.mean([any(refusals(random, SINGLE, accuracies)) for _ in range(300)]) >= 0.9


@pytest.mark.parametrize("groups", [SINGLE[:100], TWENTY_OF_25, UNEVEN])
@pytest.mark.parametrize("accuracy", [0.7, 0.9, 0.97])
def test_the_interval_covers_at_least_93_percent(groups, accuracy):
    random = np.random.default_rng(0)
    bounds = [statistics.interval(hits(random, groups, accuracy), groups) for _ in range(1000)]
    assert np.mean([low <= accuracy <= high for low, high in bounds]) >= 0.93
