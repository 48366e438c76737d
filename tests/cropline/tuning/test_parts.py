"""The ranking, the scores and the search, with a stand-in for the process that trains."""

import time

import numpy as np
import pandas as pd
import pytest

from components.core.errors import CroplineError, InputError
from components.core.recipe import load_recipe
from components.core.recipe.training import RESNET
from cropline.tuning import pretrained, ranking, recipe_file, spaces
from cropline.tuning.search import Search
from cropline.tuning.trials import Cost, ScoredTrial, Trial
from cropline.tuning.worker import Outcome, TuningData
from pipelines.workspace import Workspace


def scores(wrong, size=1000, **columns):
    right = ~np.isin(np.arange(size), list(wrong))
    return pd.DataFrame({"group": range(size), "label": "", "score": 1.0 * right, **columns})


def scored(latency, *given, **named):
    cost = Cost(latency_ms=latency, megabytes=1, seconds_per_example=0)
    return ScoredTrial(Trial(settings={}, cost=cost), scores(*given, **named))


def test_the_fastest_within_chance_of_the_best_wins():
    best, close, poor = scored(100, range(20)), scored(40, range(5, 27)), scored(10, range(40))
    assert ranking.winner([best, close, poor]) is close
    assert ranking.winner([best, poor]) is best
    assert ranking.winner([best, scored(95, range(19))]) is best  # As fast, and tried first.


def test_it_takes_less_evidence_to_lose_to_the_users_recipe_than_to_another_trial():
    cheap, recipe, other = scored(10, range(4)), scored(100, []), scored(100, [])
    other.trial.settings = {"image.size": 336}
    assert ranking.is_beaten(cheap, recipe)  # Four losses in four have a chance of 1 in 16.
    assert not ranking.is_beaten(cheap, other)
    assert ranking.is_beaten(scored(10, range(8)), other)


def test_a_loss_in_one_group_or_on_few_examples_is_weighed_as_such():
    crops = {"group": np.arange(1000) // 50}
    assert not ranking.is_beaten(scored(1, range(50), **crops), scored(1, [], **crops))
    assert ranking.is_beaten(scored(1, [1], size=100), scored(1, []))
    assert not ranking.is_beaten(scored(1, [1]), scored(1, []))


def test_a_trial_with_a_small_val_must_beat_the_users_recipe_to_replace_it():
    def chosen(size, recipes_errors):
        cheap = scored(10, [], size=size)
        cheap.trial.settings = {"model.freeze": False}
        return ranking.winner([scored(100, recipes_errors), cheap]) is cheap

    assert not chosen(93, [1, 500])
    assert chosen(93, range(4))
    assert chosen(300, [500])


def test_with_skewed_classes_each_class_counts_equally():
    labels = {"label": ["rare"] * 10 + ["common"] * 990}
    lead = ranking.difference(
        scored(1, range(5), **labels), scored(1, range(10, 20), **labels)
    ).lead
    assert lead == pytest.approx(-5 / 10 / 2 + 10 / 990 / 2)


class Trainings:
    """Answers as `TrialRunner` does. A trial costs no time, but moves the deadline nearer."""

    def __init__(self, mistakes, seconds=600):
        self.deadline, self.mistakes, self.scored = time.monotonic() + seconds, mistakes, []

    def call(self, method, recipe=None, subset=None):
        if method == "data":
            return TuningData("images", "digest", {"train": 800, "val": 200}, 5)
        speed = 0.2 if recipe.model.backbone == RESNET else 1 + recipe.model.mirror
        seconds = speed * (recipe.image.size[0] / 224) ** 2 / 20
        if method == "cost":
            return Cost(
                latency_ms=1000 * seconds, megabytes=88 * speed, seconds_per_example=seconds
            )
        if method == "missing_embeddings":
            return subset or 1000
        self.scored.append((recipe, subset))
        self.deadline -= (
            seconds * (subset or 1000) * (0.3 if recipe.model.frozen else recipe.train.epochs)
        )
        table = scores(range(self.mistakes(recipe)), subset or 1000)
        return Outcome({"accuracy": table.score.mean()}, table, 0.3 * seconds)


def searched(folder, trainings, **values):
    search = Search({"data": {"path": "x"}, **values}, Workspace(folder), trainings)
    space = search.recipe.tune.space
    spaces.search(search, space) if space else pretrained.search(search)
    return search, ranking.winner(search.finished()).trial.settings


def by_size(recipe):
    if recipe.model.backbone != "hf://facebook/dinov2-small":
        raise CroplineError("It can't be fetched.")
    return 10 if recipe.image.size[0] > 150 else 40


def test_cheap_trials_come_first_and_only_promising_ones_get_all_examples(tmp_path):
    search, winner = searched(tmp_path, trainings := Trainings(by_size))
    assert winner == {"image.size": 154}
    steps = [(r.image.size[0], bool(subset), r.model.frozen) for r, subset in trainings.scored]
    assert steps[:6] == [(224, True, True)] + [(224, False, True)] * 5
    assert steps.index((154, True, True)) < steps.index((154, False, True))
    assert not {(112, False, True), (336, False, True)} & set(steps)
    assert [frozen for *_, frozen in steps] == sorted((f for *_, f in steps), reverse=True)
    assert not steps[-1][2]
    assert {t.reason for t in search.trials.values() if t.state == "failed"} == {
        "It can't be fetched."
    }
    assert search.seconds_left > 0


def test_a_trial_that_would_not_fit_or_is_over_a_limit_is_listed_and_not_run(tmp_path):
    search, _ = searched(tmp_path / "a", trainings := Trainings(by_size, seconds=60))
    assert "no time" in {trial.state for trial in search.trials.values()}
    assert all(recipe.image.size[0] < 336 for recipe, _ in trainings.scored)

    _, winner = searched(
        tmp_path / "b", trainings := Trainings(lambda _: 10), tune={"max_megabytes": 50}
    )
    assert winner["model.backbone"] == RESNET
    assert {recipe.model.backbone for recipe, _ in trainings.scored} == {RESNET}


def test_a_search_of_ranges_goes_on_without_repeating_a_trial_and_nears_the_optimum(tmp_path):
    def mistakes(recipe):
        return int(100 * abs(np.log10((recipe.model.regularization or 1) / 300)))

    space = {"model": {"regularization": {"min": 0.1, "max": 1e5, "log": True}}}
    first, second = Trainings(mistakes, 1e6), Trainings(mistakes, 1e6)
    searched(tmp_path, first, tune={"space": space, "trials": 10})
    search, winner = searched(tmp_path, second, tune={"space": space, "trials": 25})
    assert (len(first.scored), len(second.scored), len(search.trials)) == (10, 15, 25)
    assert 150 < winner["model.regularization"] < 600


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{data.split.test: [0.1]}", "data.split.test can't be searched"),
        ("{data: [{path: y}]}", "data can't be searched"),
        ("{seed: 3}", "needs a list of values"),
        ("{seed: []}", "needs a list of values"),
        ("{model.dropout: {min: 0, max: 0.5, log: true}}", "with log a min above 0"),
        ("{train.epoch: [1]}", "train.epoch is not a recipe key. Did you mean epochs?"),
    ],
)
def test_a_wrong_space_is_refused_by_its_key(space, message):
    with pytest.raises(InputError, match=message):
        spaces.check_keys(
            {"data": {"path": "x"}}, load_recipe("x", [f"tune.space={space}"]).tune.space
        )


def test_a_recipe_that_a_person_wrote_is_never_overwritten(tmp_path):
    (own := tmp_path / "recipe.yaml").write_text("data: {path: photos}")
    with pytest.raises(InputError, match="Move or delete it"):
        recipe_file.check(str(own))
    with pytest.raises(InputError, match="folder is missing"):
        recipe_file.check(str(tmp_path / "absent" / "tuned.yaml"))
