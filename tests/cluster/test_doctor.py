from pathlib import Path

import pytest

from components.core.errors import CroplineError
from components.core.recipe.cluster import Kubeflow
from pipelines.doctor import cluster
from tests.cluster import control_plane


def test_kubeflow_pipelines_is_only_read_and_a_wrong_token_is_named(backend, monkeypatch):
    settings = Kubeflow(image="x", host=backend.host)
    assert cluster.check(settings).state == "ok"
    assert not any(backend.stored.values())
    monkeypatch.setenv("CROPLINE_KFP_TOKEN", "expired")
    with pytest.raises(CroplineError, match="Give a valid bearer token"):
        cluster.check(settings)


def test_what_the_namespace_lacks_is_named_until_the_manifests_are_applied(tmp_path, monkeypatch):
    settings = Kubeflow(image="x", context="test")
    with control_plane.started(tmp_path) as plane:
        monkeypatch.setenv("KUBECONFIG", plane.admin)
        missing = r"(?s)no volume claim cropline-work .*no service account cropline .*k8s/"
        with pytest.raises(CroplineError, match=missing):
            cluster.check(settings)
        plane.kubectl("apply", "-k", Path(__file__).parents[2] / "k8s/base")
        assert cluster.check(settings).state == "ok"
