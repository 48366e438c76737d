"""Which settings "Train again" uses, and how it words a verdict."""

from types import SimpleNamespace

import pytest

from components.core.artifacts.evaluation import Check, Comparison, Evaluation, OutputScore
from components.core.recipe import load_recipe
from cropline.review import last_run, verdict
from tests.data_sets import write

FILE = "data: {path: photos}\nseed: 7\ngate: {min: {accuracy: 0.5}}\naugment: none\n"


@pytest.mark.parametrize("target", ["photos", "recipe.yaml"])
@pytest.mark.parametrize("given", [[], ["image.size=48"], ["model.args.width=2", "seed=3"]])
@pytest.mark.parametrize(
    "last",
    [
        [],
        ["model.backbone=small_cnn", "model.args.width=4", "image.size=32"],
        ["model.freeze=false", "train.learning_rate=0.00001", "augment={}"],
        ["gate.min={}", "seed=42", "augment=null"],
        ["data.rename={a.b: 'no', Ромашка: null}", "data.ignore=['**/*.png']"],
        ["outputs={tags: multi_label}", "gate={}"],
    ],
)
def test_the_settings_are_the_last_runs_with_those_of_the_review_on_top(
    tmp_path, monkeypatch, target, given, last
):
    monkeypatch.chdir(write(tmp_path, {"recipe.yaml": FILE}))
    kept = last_run.differences(load_recipe(target, last), load_recipe(target, given), given)
    assert load_recipe(target, [*kept, *given]) == load_recipe(target, [*last, *given])
    assert last or not kept


def version(number, model):
    return SimpleNamespace(number=number, card=SimpleNamespace(id=model))


@pytest.mark.parametrize(
    ("passed", "withheld", "before", "now", "heading"),
    [
        (True, None, (1, "old"), (2, "new"), "Version 2 is now in service."),
        (True, None, (2, "new"), (2, "new"), "The model is the same. Version 2 is in service."),
        (False, None, (1, "old"), (1, "old"), "The gate refused the new model. Version 1 is in"),
        (True, "a rollback holds", (1, "old"), (1, "old"), "isn't published, since a rollback"),
    ],
)
def test_the_verdict_says_what_is_in_service_and_how_the_accuracy_changed(
    passed, withheld, before, now, heading
):
    scores = {"candidate": {"accuracy": 0.9}, "earlier": {"accuracy": 0.925}}
    evaluation = Evaluation(
        model="new",
        split="test",
        counts="images",
        outputs={"label": OutputScore(task="", items=40, metrics={}, main_metric="accuracy")},
        comparisons=[Comparison(version=1, in_service=True, examples=40, **scores)],
        checks=[Check(passed=passed, statement="It is worse.")],
    )
    result = {"evaluation": evaluation.model_dump(), "metrics": {}, "withheld": withheld}
    result |= {"waiting": None, "damaged": None}
    message = verdict.of_result(result, version(*before), version(*now))
    assert heading in message.heading
    figure = "Accuracy: 0.900, against 0.925 for version 1 (-0.025), on the same 40 images."
    assert message.lines == [figure, *["Refused: It is worse."] * (not passed)]
