"""The box at the top of a report, for versions that were pushed, rolled back and pruned."""

import re

import pytest

from components.core.artifacts import card
from components.core.artifacts.evaluation import REPORT, Check, Evaluation
from components.core.registry import serving
from components.core.report import status
from components.core.stage import sealing
from cropline.cli.options import OnCluster
from pipelines import pruning
from pipelines.history import History, Run, Step
from pipelines.workspace import Workspace
from tests.data_sets import write


def judged(model, passed=True):
    check = Check(passed=passed, statement="")
    return Evaluation(model=model, split="val", counts="images", checks=[check])


@pytest.fixture
def workspace(tmp_path):
    """The models a, b and c are its versions 1, 2 and 3."""
    (workspace := Workspace(tmp_path / "workspace")).prepare()
    for name in "abc":
        described = card.ModelCard(id=name, kind="records").model_dump_json()
        write(tmp_path / name, {card.FILE: described})
        serving.publish(str(tmp_path / name), workspace.serving)
    return workspace


def test_the_version_that_replaced_a_model_is_named_although_it_was_pruned(workspace):
    serving.remove(workspace.version(2).folder)
    told = status.of(judged("a"), workspace.serving)
    assert told.why == "It was version 1, until version 2 replaced it."


def test_accept_is_not_offered_while_a_rollback_holds(workspace):
    serving.roll_back(workspace.serving)
    advice = status.of(judged("d", passed=False), workspace.serving).advice
    assert "rollback --release" in advice
    assert "--accept" not in advice
    serving.release_hold(workspace.serving)
    assert "--accept" in status.of(judged("d", passed=False), workspace.serving).advice


def test_nothing_is_said_to_bring_back_a_model_that_was_rolled_back_and_pruned(
    workspace, tmp_path, monkeypatch
):
    serving.roll_back(workspace.serving)
    told = status.of(judged("c"), workspace.serving)
    assert "`cropline rollback 3` puts this model back" in told.advice
    artifact = tmp_path / "workspace/pipeline/evaluator/evaluation/7"
    write(artifact, {REPORT: told.html})
    judged("c").save(str(artifact))
    sealing.seal(str(artifact))
    newest = Run("", None, {"evaluator": Step(None, {}, {"evaluation": str(artifact)})})
    monkeypatch.setattr(History, "newest", lambda *_, **__: newest)

    assert 3 not in pruning.prune(workspace, keep=1, unfinished=True)["kept_versions"]
    page = (artifact / REPORT).read_text()
    assert "was rolled back" in page
    assert "cropline rollback" not in page
    assert sealing.is_intact(str(artifact))


def test_kubeflows_copy_names_what_the_cluster_option_takes():
    [taken] = re.findall(r"--cluster (\w+)", status.as_judged(judged("a")).advice)
    assert taken == OnCluster.__metadata__[0].metavar
