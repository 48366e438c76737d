"""Seeded simulations: a model's scores are drawn, and so are the photos."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from scipy import special, stats

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Decisions, Passing, Rule
from components.core.drift import looks, photos, wording
from components.core.drift.comparison import Reference
from components.core.drift.scenes import Scenes
from components.core.drift.statistics import TwoSamples
from components.core.images.geometry import Box, whole
from components.core.inference.predictions import DEFECT_SCORE, FAMILIARITY, Prediction
from components.core.recipe.gate import DecisionSettings
from cropline.serving.watching import Watch
from tests.data_sets import encoded, plain_head, texture, washer


def card_of(classes, good=None):
    head = plain_head(classes)
    passing = Passing(output=head.name, good=[good], threshold=1.9) if good else None
    rules = {head.name: Rule.plain(head, least_familiarity=-2.3)}
    made = Decisions(settings=DecisionSettings(), rules=rules, knows_unknown=True, passing=passing)
    return ModelCard(heads=[head], decisions=made)


SORTER, GOOD_ALONE = card_of(["a", "b"]), card_of(["good"], "good")
INSPECTOR = card_of(["good", "crack"], "good")


def drawn(card, seed, size=100, second=0.5, margin=1.5, familiarity=0.0, score=0.0):
    """A calibrated model's rows. `second` is the share of the second class, or of defects."""
    random = np.random.default_rng(seed)
    is_second = random.random(size) < second
    evidence = margin * (2 * is_second - 1) + random.normal(size=size)
    chance = special.expit(2 * margin * evidence)
    columns = {
        "label": np.stack([1 - chance, chance], 1) if card != GOOD_ALONE else np.ones(size),
        FAMILIARITY: random.normal(familiarity, 1, size) + is_second * (card == SORTER),
        DEFECT_SCORE: random.normal(score, 1, size) + 5 * is_second,
    }
    batch = {n: Prediction(c.reshape(size, -1), np.ones(size, int)) for n, c in columns.items()}
    rows = photos.answered(card, batch).assign(
        **{name: random.lognormal(0, 0.1, size) for name in looks.MEASURES},
        thumbnail=[random.bytes(768) for _ in range(size)],
        group=range(size),
    )
    return rows, (chance > 0.5) == is_second


def reference_of(card, seed=1000, **changes):
    rows, right = drawn(card, seed, **{"size": 150} | changes)
    labels = {"is_defect": rows.defect_score > 2.5} if card.passing else {}
    return Reference(card, rows.assign(right=right, **labels))


def alarms(reference, trials=20, **changes):
    samples = (drawn(reference.card, seed, **changes)[0] for seed in range(trials))
    return np.mean([reference.compare(rows).drifted for rows in samples])


def test_the_tests_give_the_chances_that_scipy_does():
    random = np.random.default_rng(0)
    new, old = random.normal(0.4, 1, 60), random.normal(0, 1, 90)
    values = np.concatenate([new, old])
    samples = TwoSamples(np.arange(150) < 60, np.arange(150), np.zeros(150))
    shift, ranked = (
        samples.shift(samples.ranks(values)),
        stats.mannwhitneyu(new, old, alternative="greater"),
    )
    assert shift == pytest.approx((ranked[0] / (60 * 90) - 0.5, ranked[1]), rel=0.1)
    table = [[(own > 1).sum(), (own <= 1).sum()] for own in (new, old)]
    assert samples.rise(values > 1).chance == pytest.approx(stats.fisher_exact(table, "greater")[1])


@pytest.mark.parametrize("card", [SORTER, INSPECTOR])
def test_ordinary_photos_seldom_raise_an_alarm(card):
    pairs = ((reference_of(card, 1000 + n, size=60), drawn(card, n, 60)[0]) for n in range(60))
    assert sum(reference.compare(rows).drifted for reference, rows in pairs) <= 3


def test_a_large_change_is_found_and_a_small_one_is_not_however_many_photos_show_it():
    reference = reference_of(SORTER, size=500)
    assert alarms(reference, 10, familiarity=-1) == 1
    assert alarms(reference, 2, familiarity=-0.25, size=5000) == 0


def test_a_fifth_of_unrelated_photos_is_found():
    assert alarms(reference_of(SORTER), familiarity=np.repeat([0, -6], [80, 20])) == 1


def test_another_mix_of_classes_is_no_drift_but_spoils_the_estimate():
    reference = reference_of(SORTER)
    assert alarms(reference, second=0) <= 0.05
    [doubt] = wording.estimate_doubts(reference.compare(drawn(SORTER, 0, second=0)[0]))
    assert "mix of classes" in doubt


@pytest.mark.parametrize(("margin", "drifted"), [(1.5, False), (0.7, True)])
def test_the_estimate_follows_a_calibrated_models_accuracy(margin, drifted):
    rows, right = drawn(SORTER, 0, 3000, margin=margin)
    drift = reference_of(SORTER, size=500).compare(rows)
    assert drift.outputs["label"].estimated_accuracy == pytest.approx(right.mean(), abs=0.03)
    assert (drift.drifted, bool(wording.estimate_doubts(drift))) == (drifted, drifted)


def test_a_line_with_fewer_defects_than_were_held_out_has_not_drifted():
    reference = reference_of(INSPECTOR, size=300)
    assert alarms(reference, second=0.02) <= 0.05
    # A third of its good parts now fail, which is still fewer than failed there.
    assert alarms(reference, second=0.02, score=1.5) == 1
    assert alarms(reference, second=0.02, score=-1.5) == 1


def test_many_failures_are_told_although_more_failed_among_the_held_out_parts():
    reference = reference_of(INSPECTOR, size=300, second=0.7)
    calm, bad = (reference.compare(drawn(INSPECTOR, 0, second=own)[0]) for own in (0.02, 0.6))
    assert (calm.rejects.moved, bad.rejects.moved, bad.drifted) == (False, True, False)
    assert "of the good held-out parts" in next(wording.warnings(bad))
    # Here it is one of two cameras that fails them.
    assert alarms(reference, 5, second=0.02, familiarity=np.repeat([0, -6], 50)) == 1


def test_failures_are_likened_only_to_held_out_parts_that_they_were_compared_with():
    rows, right = drawn(GOOD_ALONE, 1000, 150, second=0)
    line = drawn(GOOD_ALONE, 0, 40, second=0)[0]
    for size, failed in ((80, 0), (150, 3)):
        held_out = rows.assign(right=right, is_defect=False, failed=rows.index < failed)[:size]
        tested = line.assign(failed=line.index < (5 if failed else 4))
        told = next(wording.warnings(Reference(GOOD_ALONE, held_out).compare(tested)), "")
        assert told.endswith("Check the line.")
        assert "defects" not in told
        assert ("no stranger" in told) == bool(failed)


def test_a_knocked_camera_raises_the_alarm_in_the_server_and_a_halted_line_does_not():
    def batch(familiarity):
        rows = {"label": np.array([[0.99, 0.01]]), FAMILIARITY: np.array([[familiarity]])}
        return {name: Prediction(own, np.ones(1, int)) for name, own in rows.items()}

    def after(seeds, familiarity):
        for seed in seeds:
            watch.add([encoded(texture(seed))], [whole("")], batch(familiarity))
        return watch.drift()

    rows, right = drawn(SORTER, 0, 40, margin=0.7)
    seen = measured(map(texture, range(100, 140)))
    watch = Watch(Reference(SORTER, rows.assign(right=right, **seen)))
    running, halted = after(range(35), 1), after([34] * 40, 1)
    assert (halted.drifted, halted.scenes) == (False, running.scenes)
    assert "most of the photos show one scene" in wording.estimate_doubts(halted)
    knocked = after([50] * 40, -6)
    assert [signal.name for signal in knocked.answers if signal.moved] == ["repeated"]
    assert not after([51], 1).drifted


def test_good_parts_alone_tell_a_few_defects_from_a_bad_batch_and_from_a_bad_camera():
    reference = reference_of(GOOD_ALONE, second=0)
    assert alarms(reference, second=0.03) <= 0.05
    batch = reference.compare(drawn(GOOD_ALONE, 0, second=0.3)[0])
    assert (batch.drifted, batch.outputs["label"].estimated_accuracy) == (True, None)
    assert "may be real defects" in wording.cause(batch)
    rows = drawn(GOOD_ALONE, 0, second=0, score=9)[0]
    fogged = reference.compare(rows.assign(sharpness=rows.sharpness / 3))
    assert "more parts fail (failed 100.0%" in wording.verdict(fogged)
    assert wording.cause(fogged).startswith("The photos are less sharp")


@pytest.mark.parametrize(
    ("measure", "factor", "word", "drifted"),
    [
        ("size", 2, "larger", False),
        ("brightness", 0.8, "darker", False),
        ("redness", 2, "redder", True),
    ],
)
def test_pixels_alone_raise_the_alarm_only_if_they_are_far_off(measure, factor, word, drifted):
    rows = drawn(SORTER, 0)[0]
    rows[measure] *= factor
    drift = reference_of(SORTER).compare(rows)
    assert (drift.drifted, word in wording.cause(drift)) == (drifted, True)


def test_many_frames_of_two_odd_scenes_raise_no_alarm():
    reference, rows = reference_of(SORTER), drawn(SORTER, 0, familiarity=-1.5)[0]
    drift = reference.compare(rows.assign(thumbnail=rows.thumbnail[:2].tolist() * 50))
    assert (reference.compare(rows).drifted, drift.drifted, drift.scenes) == (True, False, 2)
    assert "only 2 distinct scenes" in next(wording.warnings(drift))


def measured(pictures):
    rows = pd.DataFrame([looks.of(encoded(own), [whole("")])[0] for own in pictures])
    return rows.assign(group=rows.index)


@pytest.mark.parametrize("draw", [texture, lambda seed: washer(seed, side=48)])
def test_frames_are_one_scene_and_distinct_photos_are_not_even_under_a_fixed_camera(draw):
    scenes = Scenes(measured(map(draw, range(100, 160))))
    assert len(set(scenes.of(measured(map(draw, range(50)))))) >= 40
    frames = (ImageEnhance.Brightness(draw(n // 10)).enhance(1 + n % 10 / 300) for n in range(30))
    assert len(set(scenes.of(measured(frames)))) <= 6
    assert len(set(scenes.of(measured([Image.new("RGB", (64, 48))] * 20)))) == 20


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda own: own.filter(ImageFilter.GaussianBlur(2)), "less sharp"),
        (lambda own: ImageEnhance.Brightness(own).enhance(0.5), "darker"),
        (lambda own: ImageEnhance.Contrast(own).enhance(0.5), "lower in contrast"),
        (lambda own: own.convert("RGB", (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.7, 0)), "less blue"),
        (lambda own: own.resize((192, 192), Image.Resampling.LANCZOS), "larger"),
    ],
)
def test_the_measure_that_has_moved_most_is_the_cause(change, cause):
    pictures = [washer(seed) for seed in range(30)]
    rows, right = drawn(SORTER, 0, 30)
    reference = Reference(SORTER, rows.assign(right=right, **measured(pictures)))
    drift = reference.compare(rows.assign(**measured(map(change, pictures))))
    assert wording.cause(drift).startswith(f"The photos are {cause}")


def test_each_box_has_its_own_measures_and_its_photos_thumbnail():
    picture = Image.new("RGB", (1600, 800))
    picture.paste("white", (0, 0, 800, 800))
    left, right = looks.of(encoded(picture), [Box("", 0, 0, 0.4, 0.8), Box("", 0.6, 0, 1, 0.8)])
    assert (left["brightness"], right["brightness"]) == pytest.approx((1, 0), abs=0.01)
    assert (left["size"], left["thumbnail"]) == (640, right["thumbnail"])
