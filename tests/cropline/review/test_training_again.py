"""Which settings "Train again" uses, and how it words a verdict."""

from types import SimpleNamespace

import pytest

from components.core.artifacts.evaluation import Check, Comparison, Evaluation, OutputScore
from components.core.errors import InputError
from components.core.recipe import load_recipe
from cropline import last_run
from cropline.review import verdict
from pipelines.workspace import Workspace


def test_a_review_takes_over_the_last_runs_settings_for_the_same_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace, last = Workspace("workspace"), ["seed=7", "data.path=other", "model.small=true"]
    workspace.prepare()
    assert last_run.overrides(workspace, "a.yaml", []) == []
    last_run.remember(workspace, "a.yaml", [*last, last_run.NO_WAITING])
    assert last_run.overrides(workspace, str(tmp_path / "a.yaml"), []) == last
    assert last_run.overrides(workspace, "a.yaml", ["seed=3"]) == last[1:]
    assert last_run.overrides(workspace, "b.yaml", []) == []
    monkeypatch.chdir("workspace")
    with pytest.raises(InputError, match=r"had --set data\.path=other, in "):
        last_run.overrides(workspace, "../a.yaml", [])
    assert last_run.overrides(workspace, "../a.yaml", ["data.path=x"]) == [last[0], last[2]]


def test_a_run_goes_on_passing_parts_and_names_the_other_settings_that_it_lacks(tmp_path):
    def taken(*given):
        return last_run.for_a_run(workspace.folder, "parts", given, load_recipe("parts", given))

    workspace, passing = Workspace(tmp_path), ["decision.good=ok", "decision.min_caught=0.9"]
    assert taken() == ([], [])
    last_run.remember(workspace, "parts", [*passing, "seed=7"])
    assert taken() == (passing, ["seed=7"])
    assert taken("seed=3", "decision.min_caught=0.8") == (passing[:1], [])
    assert taken("decision.good=[]") == ([], [passing[1], "seed=7"])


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
