import numpy as np
import pytest
from scipy import special

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Decisions, Passing, Rule
from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.inference.predictions import DEFECT_SCORE, FAILED, Prediction, answers
from components.core.models import deciding
from components.core.recipe.gate import DecisionSettings
from components.core.recipe.schema import Training
from components.core.registry import good_classes as finding
from components.core.registry import serving
from components.trainer.decisions import fitting, passing
from components.trainer.decisions.evidence import Evidence, Outcomes
from cropline.prediction import results
from tests.data_sets import photos, plain_head, prepare

HEAD, GOOD = plain_head(["crack", "fine"]), Passing(output="label", good=["fine"])
SHIFT = 2  # Good parts' log odds are a standard normal's, and those of defects this much higher.


def fitted(seed, good, bad=0, group=1, **settings):
    """The parts of a group score alike."""
    is_good = np.arange((good + bad) // group) < good // group
    scores = special.expit(np.random.default_rng(seed).normal(SHIFT * ~is_good)).astype("f4")
    columns = (own.repeat(group) for own in (scores, is_good, np.arange(len(scores))))
    rule, targets = passing.fit(DecisionSettings(**settings), GOOD, passing.Parts(*columns))
    return special.logit(rule.threshold), targets


@pytest.mark.parametrize(("size", "group"), [(60, 1), (300, 1), (2000, 1), (1800, 6)])
def test_the_limit_on_false_alarms_holds_and_is_not_left_unused(size, group):
    rates = special.ndtr([-fitted(seed, size, group=group)[0] for seed in range(100)])
    assert (rates <= 0.05).mean() >= 0.85
    assert size < 300 or rates.mean() >= 0.025


def test_min_caught_holds_and_fails_no_more_good_parts_than_it_must():
    limits = np.array([fitted(seed, 100, 300, min_caught=0.9)[0] for seed in range(100)])
    caught = special.ndtr(SHIFT - limits)
    assert ((caught >= 0.9).mean() >= 0.85, caught.mean() <= 0.95) == (True, True)


def test_too_few_good_parts_all_pass_and_the_promise_is_what_they_show():
    threshold, [target] = fitted(0, 20)
    assert threshold == pytest.approx(np.random.default_rng(0).normal(size=20).max(), rel=1e-3)
    assert target.supported == pytest.approx(1 - 0.05 ** (1 / 20), abs=1e-4)
    assert not target.is_met_by(target.supported)


def test_min_caught_wins_over_the_limit_and_with_no_defect_the_limit_stands_in():
    _, (alarms, caught) = fitted(0, 500, 500, max_false_alarms=0.01, min_caught=0.95)
    assert (caught.supported >= 0.95, alarms.supported > 0.2) == (True, True)
    threshold, (alarms, caught) = fitted(0, 500, min_caught=0.95)
    assert (threshold, alarms.wanted, caught.supported) == (fitted(0, 500)[0], 0.05, 0)


def test_a_part_that_fails_never_has_a_good_class():
    rules = {"label": Rule.plain(HEAD)}
    made = Decisions(settings=DecisionSettings(), rules=rules, passing=GOOD)
    card, ones = ModelCard(heads=[HEAD], decisions=made), np.ones(3, np.int64)
    batch = {
        "label": Prediction(np.float32([[0, 1], [0, 1], [1, 0]]), ones),
        DEFECT_SCORE: Prediction(np.float32([[0], [9], [9]]), ones),
    }
    fields = "passed", "label", "score", "decision", "abstained"
    assert [tuple(map(row.get, fields)) for row in results.of_batch(card, batch, 1)] == [
        (True, "fine", 1, "fine", None),
        (False, None, 0, None, "unsure"),
        (False, "crack", 1, "crack", None),
    ]
    assert answers(card, HEAD, batch).served.tolist() == ["fine", FAILED, "crack"]


def rule_of(good, bad=(), is_unknown=None, **settings):
    scores = special.expit(np.float32([*good, *bad]))
    numbers = np.arange(len(scores))
    parts = passing.Parts(scores, numbers < len(good), numbers, is_unknown, numbers.astype(str))
    return passing.fit(DecisionSettings(**settings), GOOD, parts)[0]


def threshold_of(*given, **settings):
    return special.logit(rule_of(*given, **settings).threshold)


@pytest.mark.parametrize("is_unknown", [None, np.arange(202) >= 200])
def test_a_few_obvious_defects_do_not_let_the_milder_ones_pass(is_unknown):
    good = np.random.default_rng(0).normal(-6, size=200)
    assert -5 < threshold_of(good, [8, 9], is_unknown, min_caught=0.95) < -3


def test_a_bad_part_among_the_good_does_not_set_a_classifiers_threshold(caplog):
    assert threshold_of([*np.random.default_rng(0).normal(-6, size=60), 7]) < 0
    assert "1 part (60). The model fails such parts" in caplog.text


def test_odd_good_parts_that_set_the_threshold_are_named_and_counted(caplog):
    usual = np.random.default_rng(0).normal(-6, size=50)
    assert (rule_of(usual).odd_parts, rule_of([*usual, 5]).odd_parts) == (0, 0)
    rule = rule_of([*usual, *[5] * 8])
    assert (special.logit(rule.threshold) > 5, rule.odd_parts) == (True, 8)
    assert "They set the threshold, so milder defects pass" in caplog.text


@pytest.mark.parametrize("name", ["Cracks", "NG", "n_ok", "nok", "defective"])
def test_a_lone_class_of_defects_is_not_taken_for_good(name):
    assert "defect" in finding.doubt_that_it_is_good(name, cuts_boxes=False)
    for good in ("NoDefects", "defect_free", "ring", "ok"):
        assert not finding.doubt_that_it_is_good(good, cuts_boxes=False)


@pytest.mark.parametrize(
    ("size", "limit", "unknown"), [(1000, 0.05, 0.02), (1000, 0.02, 0.3), (60, 0.05, 0.02)]
)
def test_unknown_good_parts_count_among_the_false_alarms(size, limit, unknown):
    def good_parts(size, seed):
        random = np.random.default_rng(seed)
        logits = np.stack([random.normal(-3, 1, size), np.zeros(size)], axis=1).astype("f4")
        targets = np.tile(np.float32([0, 1]), (size, 1))
        return Outcomes(
            logits, targets, np.arange(size), random.normal(0.5, 0.1, size).astype("f4")
        )

    settings = DecisionSettings(calibrate=False, unknown=unknown, max_false_alarms=limit)
    new, rates = good_parts(20_000, 999), []
    chances = special.softmax(new.logits, axis=1)
    for seed in range(100):
        own = good_parts(size, seed)
        evidence = Evidence(["val"], {"label": own}, familiarity=own.familiarity)
        made = fitting.fit(settings, [HEAD], evidence, GOOD)
        rule = deciding.Thresholds.of(made.rules["label"])
        index = deciding.decide(np, HEAD.task, chances, new.familiarity, rule)["decision_index"]
        score = deciding.defect_score(np, HEAD, GOOD, chances)
        passed = deciding.passes(np, score, index, made.passing.threshold)
        assert not passed[index == deciding.UNKNOWN].any()
        rates.append(1 - passed.mean())
    assert np.mean(np.array(rates) <= limit) >= 0.85
    assert size < 300 or np.mean(rates) >= limit / 2


@pytest.fixture(scope="module")
def good_classes(tmp_path_factory):
    """Gives a function of the data (`alone` or `both`), a workspace and the keys of `decision`."""
    root, data = tmp_path_factory.mktemp("parts"), {}
    for name, kind in (("alone", "fine"), ("both", "crack")):
        photos(root / "photos", *(f"train/{kind}/{n}.jpg" for n in range(4)), "test/dent/0.jpg")
        (root / name).mkdir()
        data[name] = Transformed.load(prepare(root / "photos", root / name, "image.size=32"))
    return lambda name, workspace, **keys: finding.good_classes(
        Training(decision=keys), data[name], str(workspace)
    )


def test_the_only_class_of_train_is_good_and_stays_so_when_defects_are_labelled(
    good_classes, tmp_path
):
    found = good_classes("alone", tmp_path)
    assert (found.good, good_classes("both", tmp_path)) == (["fine"], None)
    decisions = Decisions(settings=DecisionSettings(), rules={}, passing=found)
    ModelCard(id="first", decisions=decisions).save(str(tmp_path / "model"))
    (tmp_path / "model/saved_model.pb").touch()
    serving.publish(str(tmp_path / "model"), str(tmp_path / serving.FOLDER))
    assert good_classes("both", tmp_path, min_caught=0.9) == found
    assert good_classes("both", tmp_path, good=[]) is None
    assert good_classes("both", tmp_path, good="crack").good == ["crack"]


def test_a_folder_of_all_the_images_is_good_only_if_the_recipe_says_so(tmp_path):
    photos(tmp_path / "set", *(f"images/{n}.jpg" for n in range(8)))
    data = Transformed.load(prepare(tmp_path / "set", tmp_path, "image.size=32"))
    assert finding.good_classes(Training(), data, str(tmp_path)) is None
    named = finding.good_classes(Training(decision={"good": "images"}), data, str(tmp_path))
    assert named.good == ["images"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"good": "fin"}, "has no class fin. Did you mean fine"),
        ({"good": ["fine", "crack"]}, "names every class"),
        ({"max_false_alarms": 0.1}, "max_false_alarms needs decision.good"),
    ],
)
def test_keys_that_fit_no_output_are_refused(good_classes, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        good_classes("both", tmp_path, **keys)
