"""The ranking, the scores and the search, with a stand-in for the process that trains."""

import time

import numpy as np
import pandas as pd
import pytest

from components.core.errors import CroplineError, InputError
from components.core.features.heads import Head
from components.core.recipe import load_recipe
from components.core.recipe.training import RESNET
from components.trainer.training import Answers
from cropline.tuning import changes, pretrained, ranking, recipe_file, scoring, spaces
from cropline.tuning.search import Search
from cropline.tuning.trials import Cost, ScoredTrial, Trial
from cropline.tuning.worker import Outcome, TuningData
from pipelines.workspace import Workspace


def scores(wrong, size=1000, **columns):
    right = ~np.isin(np.arange(size), list(wrong))
    plain = {"group": range(size), "label": "", "score": 1.0 * right, "credit": 1.0 * right}
    return pd.DataFrame(plain | columns)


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


def test_a_trial_that_scores_no_more_than_a_beaten_one_is_out_too():
    best, recipe = scored(100, range(90)), scored(10, range(100))
    scattered = scored(10, range(500, 600))
    assert ranking.is_beaten(recipe, best)
    assert not ranking.is_beaten(scattered, best)
    assert ranking.winner([recipe, scattered, best]) is best


def test_partial_credit_confirms_a_small_lead_but_makes_none():
    def is_beaten(wrong):
        return ranking.is_beaten(scored(1, range(100), credit=0.8), scored(1, wrong, credit=0.9))

    assert is_beaten(range(50, 143))  # Right and wrong alone put this lead of 7 down to chance.
    assert not ranking.is_beaten(scored(1, range(100)), scored(1, range(50, 143)))
    assert not is_beaten(range(50, 148))


def test_partial_credit_rewards_the_order_of_the_logits_and_not_their_scale():
    head = Head.model_construct(name="label", key="", task="classification", classes=["a", "b"])

    def credit(*margins):
        logits = np.stack([margins, np.zeros(len(margins))], axis=1)
        answers = {"label": Answers(logits, np.array([[1, 0]] * 4), np.arange(4))}
        return scoring.scores(pd.DataFrame(index=range(4)), answers, [head], ["accuracy"]).credit

    assert credit(2, 2, 2, -2).tolist() == pytest.approx(credit(4, 4, 4, -4).tolist())
    assert credit(2, 2, 2, -0.5).mean() > credit(2, 2, 2, -2).mean()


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

    def __init__(self, mistakes, seconds=600, passes_parts=False):
        self.passes_parts = passes_parts
        self.deadline, self.mistakes, self.scored = time.monotonic() + seconds, mistakes, []

    def call(self, method, recipe=None, subset=None):
        if method == "data":
            return TuningData(
                "images", "digest", {"train": 800, "val": 200}, 5, 300, self.passes_parts
            )
        speed = 0.2 if recipe.model.backbone == RESNET else 1
        speed *= (1 + recipe.model.mirror) * (1 + 3 * recipe.model.turns)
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
    assert steps[:4] == [(224, True, True)] + [(224, False, True)] * 3
    assert steps.index((154, True, True)) < steps.index((154, False, True))
    assert not {(112, False, True), (336, False, True)} & set(steps)
    assert [frozen for *_, frozen in steps] == sorted((f for *_, f in steps), reverse=True)
    assert not steps[-1][2]
    assert {t.reason for t in search.trials.values() if t.state == "failed"} == {
        "It can't be fetched."
    }
    assert search.seconds_left > 0


def by_gains(recipe):
    if recipe.model.backbone == RESNET or not recipe.model.frozen:
        return 250
    gains = 40 * (recipe.image.size[0] > 224), 30 * recipe.model.turns, 20 * recipe.model.mirror
    return 200 - sum(gains) + 20 * (recipe.model.depths is not None)


def test_a_model_that_passes_parts_is_not_fine_tuned(tmp_path):
    searched(tmp_path, trainings := Trainings(by_size, passes_parts=True))
    assert all(recipe.model.frozen for recipe, _ in trainings.scored)


def test_the_changes_that_helped_are_combined_as_far_as_the_time_allows(tmp_path):
    _, winner = searched(tmp_path, Trainings(by_gains, seconds=300))
    assert winner == {"image.size": 336, "model.turns": True}

    search, winner = searched(tmp_path, trainings := Trainings(by_gains, seconds=3000))
    assert winner == {"image.size": 336, "model.turns": True, "model.mirror": True}
    assert {"image.size": 336, "model.turns": True} in [t.settings for t in search.trials.values()]
    fine_tuned = [recipe for recipe, _ in trainings.scored if not recipe.model.frozen]
    assert {recipe.augment.turns for recipe in fine_tuned} == {True}


def test_images_that_have_sides_are_neither_turned_nor_flipped(tmp_path):
    searched(tmp_path, trainings := Trainings(lambda r: 100 + 50 * r.model.mirror, seconds=3000))
    assert not any(recipe.model.turns for recipe, _ in trainings.scored)
    assert {r.augment.flip for r, _ in trainings.scored if not r.model.frozen} == {False}


@pytest.mark.parametrize(
    ("side", "first"),
    [(2000, {"image.size": 448}), (300, {"image.size": 336}), (64, {"model.depths": 8})],
)
def test_the_more_the_images_are_shrunk_the_more_pixels_are_tried_first(side, first):
    assert changes.for_accuracy(load_recipe("x"), side)[0] == first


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
