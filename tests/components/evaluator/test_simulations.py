"""How often the gate errs, in seeded simulations."""

import numpy as np
import pytest
from scipy import special

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Comparison
from components.core.inference import statistics
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate
from components.evaluator import comparison
from components.evaluator.gate import judge
from tests.data_sets import plain_head

SINGLE, TWENTY_OF_25 = np.arange(1000), np.arange(500) // 25
UNEVEN = np.repeat(np.arange(60), np.random.default_rng(0).geometric(0.15, 60) ** 2 // 4 + 1)


def is_blessed(labels, guesses, groups, classes, copies=False):
    head = plain_head([str(n) for n in range(classes)])
    table = TASKS[head.task].table(head, labels.astype(str), np.eye(classes, dtype="f4")[guesses])
    table = table.assign(example=table["item"], group=groups)
    table = table.assign(trained_on=copies, copy_in_train=copies)
    scored = Scored(ModelCard(heads=[head]), {head.name: table})
    return judge(scored, "val", Gate()).blessed


NOISE = {
    "guesses": ([0.5, 0.5], 100, 1, 0),
    "skewed": ([0.8, 0.15, 0.05], 48, 1, 0),
    "groups": ([0.5, 0.5], 500, 25, 0),
    "copies": ([1 / 3] * 3, 90, 1, 0.5),
    "copies-and-groups": ([0.5, 0.5], 400, 5, 0.5),
}


def noise_blessed(shares, size, group, copied, trials):
    """The model guesses, but knows the label of each example that has a copy in train."""
    random, classes, blessed = np.random.default_rng(0), len(shares), []
    for _ in range(trials):
        labels = random.choice(classes, size // group, p=shares).repeat(group)
        guesses = random.integers(classes, size=size // group).repeat(group)
        copies = random.random(size) < copied
        guesses, groups = np.where(copies, labels, guesses), np.arange(size) // group
        blessed.append(is_blessed(labels, guesses, groups, classes, copies))
    return np.mean(blessed)


@pytest.mark.parametrize("case", NOISE)
def test_noise_is_blessed_in_at_most_5_percent_of_trials(case):
    assert noise_blessed(*NOISE[case], trials=200) <= 0.05


def test_5_of_4026_in_a_thousand_classes_is_chance_and_a_small_sure_model_is_not():
    labels = np.random.default_rng(0).integers(1000, size=4026)
    guesses = np.where(np.arange(4026) < 5, labels, (labels + 1 + np.arange(4026) % 999) % 1000)
    assert not is_blessed(labels, guesses, np.arange(4026), 1000)
    assert is_blessed(np.arange(12) % 3, np.arange(12) % 3, np.arange(12), 3)


def hits(random, groups, accuracy):
    """Each group has a difficulty of its own, for each model anew."""
    if groups[-1] == len(groups) - 1:
        return (random.random(len(groups)) < accuracy).astype(float)
    own = random.beta(4 * accuracy, 4 * (1 - accuracy), groups[-1] + 1)
    return (random.random(len(groups)) < own[groups]).astype(float)


def retrained(random, groups, redrawn=0.3):
    """Gives models that share most of their luck, as those of one recipe on growing data do.

    At an accuracy of 0.85, two of them differ on 13% of the examples. With `redrawn=1` they are
    independent, and differ on 26%.
    """

    def luck():
        of_group = random.normal(size=groups[-1] + 1)[groups]
        return special.ndtr(0.4 * of_group + 0.84**0.5 * random.normal(size=len(groups)))

    shared = luck()

    def model(accuracy):
        return 1.0 * (np.where(random.random(len(groups)) < redrawn, luck(), shared) < accuracy)

    return model


def compared(own, other, groups, is_in_service, versions):
    gains = statistics.by_group(own - other, groups) / len(own)
    level = comparison.level(0.05, is_in_service, versions)
    return Comparison(
        version=1,
        in_service=is_in_service,
        candidate={"accuracy": own.mean()},
        earlier={"accuracy": other.mean()},
        level=level,
        p_values={"accuracy": statistics.chance_of_such_a_loss(gains)},
        possible_loss={"accuracy": statistics.largest_likely_loss(gains, 1 / len(gains), level)},
    )


def refusals(model, groups, accuracies):
    """Retrains at each accuracy, and keeps the model in service and the best as the gate does."""
    in_service = best = model(accuracies[0])
    versions, gate = 1, Gate()
    for accuracy in accuracies[1:]:
        own = model(accuracy)
        earlier = [(in_service, True)] + [(best, False)] * (best is not in_service)
        results = (compared(own, other, groups, serves, versions) for other, serves in earlier)
        is_blessed = all(comparison.verdict("accuracy", r, gate, False).passed for r in results)
        yield not is_blessed
        if is_blessed:
            in_service, versions = own, versions + 1
            best = own if own.sum() >= best.sum() else best


def equal_refused(groups, trials, redrawn):
    """Returns the share that is refused at the first 5 retrainings, the next 10 and the last 5."""
    random = np.random.default_rng(0)
    models = (retrained(random, groups, redrawn) for _ in range(trials))
    refused = np.array([list(refusals(model, groups, [0.85] * 31)) for model in models])
    return refused[:, :5].mean(), refused[:, 5:15].mean(), refused[:, -5:].mean()


@pytest.mark.parametrize("redrawn", [0.3, 1], ids=["alike", "independent"])
@pytest.mark.parametrize("groups", [SINGLE[:200], SINGLE, TWENTY_OF_25], ids=["200", "1000", "20"])
def test_an_equally_good_model_is_refused_in_about_5_percent_also_after_30_retrainings(
    groups, redrawn
):
    assert max(equal_refused(groups, 100, redrawn)) <= 0.07


def drifts(step, trials):
    """Each of 30 candidates is truly worse than the model in service. Returns the total losses:
    the measured one, the true one, and the bound that the last blessing stated.
    """
    random, groups, gate, losses = np.random.default_rng(0), SINGLE[:200], Gate(), []
    for _ in range(trials):
        model, accuracy, versions = retrained(random, groups), 0.9, 1
        in_service = best = model(accuracy)
        stated = 0
        for _ in range(30):
            own = model(accuracy - step)
            earlier = (in_service, True), (best, False)
            results = [compared(own, other, groups, serves, versions) for other, serves in earlier]
            if all(comparison.verdict("accuracy", r, gate, False).passed for r in results):
                in_service, accuracy, versions = own, accuracy - step, versions + 1
                best = own if own.sum() >= best.sum() else best
                stated = results[1].possible_loss["accuracy"]
        losses.append((best.mean() - in_service.mean(), 0.9 - accuracy, stated))
    return np.array(losses).T


@pytest.mark.parametrize("step", [0.005, 0.02])
def test_30_retrainings_on_200_examples_stay_within_the_bound(step):
    measured, true, stated = drifts(step, trials=100)
    assert measured.max() <= 0.16
    assert np.mean(true <= stated) >= 0.93


@pytest.mark.parametrize("groups", [SINGLE[:30], SINGLE[:200], TWENTY_OF_25])
@pytest.mark.parametrize("loss", [0.02, 0.08])
def test_the_true_loss_is_below_the_stated_one_in_at_least_93_percent(groups, loss):
    random = np.random.default_rng(0)
    models = (retrained(random, groups) for _ in range(300))
    results = (compared(model(0.9 - loss), model(0.9), groups, True, 1) for model in models)
    assert np.mean([loss <= result.possible_loss["accuracy"] for result in results]) >= 0.93


def test_a_point_lost_at_each_retraining_is_stopped_by_the_sixth():
    random, accuracies = np.random.default_rng(0), 0.85 - 0.01 * np.arange(7)
    models = (retrained(random, SINGLE, redrawn=1) for _ in range(300))
    assert np.mean([any(refusals(model, SINGLE, accuracies)) for model in models]) >= 0.9


@pytest.mark.parametrize("groups", [SINGLE[:100], TWENTY_OF_25, UNEVEN])
@pytest.mark.parametrize("accuracy", [0.7, 0.9, 0.97])
def test_the_interval_covers_at_least_93_percent(groups, accuracy):
    random = np.random.default_rng(0)
    bounds = [statistics.interval(hits(random, groups, accuracy), groups) for _ in range(1000)]
    assert np.mean([low <= accuracy <= high for low, high in bounds]) >= 0.93
