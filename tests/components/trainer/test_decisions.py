import numpy as np
import pytest
from scipy import special

from components.core.errors import InputError
from components.core.models import deciding
from components.core.recipe.gate import DecisionSettings
from components.trainer.decisions import fitting, thresholds
from components.trainer.decisions.evidence import Evidence, Outcomes
from tests.data_sets import plain_head

HEAD = plain_head(["a", "b", "c"])
TAGS = HEAD.model_copy(update={"task": "multi_label"})


def sample(size, seed, head=HEAD, group=1):
    """Logits that are three times too sure, with labels that are drawn from their true chances."""
    random = np.random.default_rng(seed)
    logits = 3 * random.standard_normal((size // group, 3)).astype("f4")
    if head.task == "multi_label":
        given = random.random(logits.shape) < special.expit(logits)
    else:
        given = np.eye(3)[(logits + random.gumbel(size=logits.shape)).argmax(axis=1)]
    columns = 3 * logits, given.astype("f4"), np.arange(len(logits))
    return Outcomes(*(column.repeat(group, axis=0) for column in columns))


def fitted(outcomes, head=HEAD, **settings):
    evidence = Evidence(["val"], {head.name: outcomes})
    return fitting.fit(DecisionSettings(calibrate=True, **settings), [head], evidence)


def on_new_examples(decisions, head=HEAD):
    new, rule = sample(20_000, 99, head), deciding.Thresholds.of(decisions.rules[head.name])
    logits = new.logits / rule.temperature
    chances = special.expit(logits) if head is TAGS else special.softmax(logits, axis=1)
    made = deciding.decide(np, head.task, chances, None, rule)
    said = made["tags"] if head is TAGS else made["decision_index"][:, None] == np.arange(3)
    return said, new.targets > 0.5


@pytest.mark.parametrize("head", [HEAD, TAGS], ids=["classes", "tags"])
def test_the_temperature_undoes_overconfidence_and_targets_hold_on_new_examples(head):
    wanted = {"min_recall": {"a": 0.95}, "min_precision": {"b": 0.93}}
    decisions = fitted(sample(3000, 0, head), head, **wanted)
    said, true = on_new_examples(decisions, head)
    assert decisions.rules["label"].temperature == pytest.approx(3, rel=0.1)
    assert 0.95 <= said[true[:, 0], 0].mean() <= 0.985
    assert 0.93 <= true[said[:, 1], 1].mean() <= 0.985
    assert all(target.supported >= target.wanted for target in decisions.targets)


def test_being_unsure_buys_the_accuracy_that_was_asked_for():
    said, true = on_new_examples(fitted(sample(3000, 0), accuracy=0.95))
    assert (0.95 <= true[said].mean() <= 0.98, said.sum() / len(said) > 0.45) == (True, True)


@pytest.mark.parametrize(("size", "group"), [(60, 1), (3000, 50)], ids=["few", "few-groups"])
def test_a_target_that_the_sample_cannot_show_says_what_it_can(size, group):
    [target] = fitted(sample(size, 0, group=group), min_recall={"a": 0.95}).targets
    assert 0.6 < target.supported < 0.95


def test_a_sample_with_no_mistake_gives_no_certainty():
    logits = 20 * np.eye(3, dtype="f4")[np.arange(30) % 3]
    temperature = fitting.temperature("classification", logits, logits > 0)
    assert special.softmax(logits[0] / temperature).max() == pytest.approx(31 / 32, abs=0.005)


@pytest.mark.parametrize("size", [20, 200, 2000])
def test_no_more_ordinary_images_are_unknown_than_was_allowed(size):
    random = np.random.default_rng(0)
    limits = [thresholds.for_unknown(random.normal(size=size), 0.02) for _ in range(50)]
    assert 0.002 < special.ndtr(limits).mean() <= 0.02


def test_a_target_for_no_class_is_refused_by_name():
    with pytest.raises(InputError, match=r"decision\.min_recall has no class or tag d\."):
        fitting.targets_of(DecisionSettings(min_recall={"d": 0.9}), [HEAD])
