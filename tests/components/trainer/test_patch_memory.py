"""The memory of good patches and its defect score, on made-up patches."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from components.core.artifacts.decisions import Passing
from components.core.artifacts.embeddings import unit_length
from components.core.recipe.gate import DecisionSettings
from components.trainer import patch_memory
from components.trainer.decisions import passing, patch_score
from components.trainer.patch_memory import PatchMemory

BACKGROUND, CRACK, *LETTERS = np.eye(32, dtype=np.float32)[:12]


@pytest.fixture(autouse=True)
def _small_memory(monkeypatch):
    monkeypatch.setattr(patch_memory, "_MOST_PATCHES", 512)


def parts(numbers, cracked=()):
    names = [f"{n:05d}" for n in numbers]
    rows = pd.DataFrame({"number": numbers, "digest": names, "group": names})
    return rows.assign(is_cracked=rows.number.isin(cracked))


def read(rows, has_letter=True):
    """Each part is background, but for one letter and perhaps a crack."""
    for number, is_cracked in zip(rows.number, rows.is_cracked, strict=True):
        patches = np.random.default_rng(number).normal(BACKGROUND, 0.02, (100, 32))
        patches[0] += (LETTERS[number % 10] - BACKGROUND) * has_letter
        patches[1] += (CRACK - BACKGROUND) * is_cracked
        yield [unit_length(patches.astype(np.float32))]


def test_rare_good_patches_are_kept_in_a_memory_whose_size_is_fixed():
    few, many = (PatchMemory.of(parts(range(size)), read) for size in (3, 300))
    assert few.vectors[0].shape == many.vectors[0].shape == (32, 512)
    # A random 512 of 30,000 patches would hold about four of the ten letters.
    new = parts(range(1000, 1040), cracked=range(1020, 1040))
    scores = many.strangeness(new, read)[:, 0]
    assert roc_auc_score(new.is_cracked, scores) == 1
    assert scores[:20].max() < 0.3


def test_a_part_is_not_measured_against_its_own_group():
    rows = parts([0, 1, 1, 2])
    apart = PatchMemory.of(rows, read).strangeness(rows, read)[:, 0]
    as_new = PatchMemory.of(rows, read).strangeness(rows.assign(group="new"), read)[:, 0]
    assert (apart.min() > 1, np.median(as_new) < 0.01) == (True, True)


def test_a_few_bad_parts_among_the_good_stay_out_of_the_memory():
    memory = PatchMemory.of(parts(range(200), cracked=[7, 8, 9]), lambda rows: read(rows, False))
    assert not {"00007", "00008", "00009"} & set(memory.groups)
    new = parts([1000, 1001], cracked=[1001])
    good, bad = memory.strangeness(new, lambda rows: read(rows, False))[:, 0]
    assert (good < 0.3, bad > 1) == (True, True)


def threshold_for(distances):
    size, column = len(distances), distances[:, np.newaxis]
    good = Passing(output="label", good=[], patches=patch_score.fit(column, np.zeros(size), 0))
    names = np.arange(size).astype(str)
    given = passing.Parts(distances, np.ones(size, bool), names, paths=names)
    return passing.fit(DecisionSettings(), good, given)[0].threshold


def test_a_few_bad_parts_do_not_set_the_threshold_and_a_second_kind_of_good_part_does(caplog):
    distances = np.random.default_rng(0).normal(0.4, 0.02, 100).astype(np.float32)
    distances[:4] = 0.9
    assert threshold_for(distances) < 0.55
    assert "4 parts (0, 1, 2" in caplog.text
    distances[:12] = 0.9
    assert threshold_for(distances) > 0.9


@pytest.mark.parametrize(("defects", "share"), [(0, 0), (5, 0.5), (495, 0.99)])
def test_the_classifier_counts_for_more_with_each_labelled_defect(defects, share):
    random = np.random.default_rng(0)
    strangeness, odds = random.normal(0.5, [0.01, 0.1], (9999, 2)), random.normal(-4, 2, 9999)
    score = patch_score.fit(strangeness, odds, defects)
    by_distance, by_odds = strangeness @ score.depths, odds * score.log_odds
    assert by_odds.std() / by_distance.std() == pytest.approx(share, abs=0.03)
    scores = by_distance + by_odds + score.offset
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.05)
