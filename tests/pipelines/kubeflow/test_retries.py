"""What becomes of a task whose pod is stopped. The cases were seen on Kubeflow Pipelines 2.17."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from cropline.cli import kubeflow
from pipelines.kubeflow import remote

PATCH = "k8s/argo-retries.yaml"


@pytest.mark.parametrize(
    ("status", "exit_code", "starts_again"),
    [
        pytest.param("Failed", "143", True, id="a deleted pod"),
        pytest.param("Error", "-1", True, id="a pod that couldn't start"),
        pytest.param("Failed", "1", False, id="bad data or a refusal"),
        pytest.param("Failed", "-1", False, id="the DAG around a failed task"),
    ],
)
def test_argo_is_set_to_start_only_a_lost_pod_again(status, exit_code, starts_again):
    patch = yaml.safe_load((Path(__file__).parents[3] / PATCH).read_text())
    defaults = yaml.safe_load(patch["data"]["workflowDefaults"])["spec"]["templateDefaults"]
    strategy = defaults["retryStrategy"]
    # Argo asks the policy first, and then the expression, which is Python but for its `or`.
    allowed = {"Always": ("Failed", "Error"), "OnError": ("Error",), "OnFailure": ("Failed",)}
    expression = strategy.get("expression", "True").replace("||", "or")
    last = SimpleNamespace(status=status, exitCode=exit_code)
    is_allowed = status in allowed[strategy["retryPolicy"]]
    assert (is_allowed and eval(expression, {"lastRetry": last})) == starts_again


@pytest.mark.parametrize(("status", "is_advised"), [(143, True), (2, False)])
def test_a_run_that_ends_with_a_stopped_pod_says_why_it_went_no_further(
    monkeypatch, status, is_advised
):
    pod = mock.Mock(call=lambda *_: {"status": status, "message": "Stopped in epoch 20."})
    monkeypatch.setattr(remote, "opened", lambda _: nullcontext(pod))
    service = mock.Mock(follow=lambda _: ("FAILED", ["trainer"]))
    _, outcome = kubeflow._awaited(mock.Mock(), service, "run")
    assert (outcome.status, outcome.lines[0]) == (status, "Stopped in epoch 20.")
    assert (PATCH in outcome.message) == is_advised
