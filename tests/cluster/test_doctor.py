from pathlib import Path

import pytest

from components.core.errors import CroplineError
from components.core.recipe.cluster import Kubeflow
from components.core.storage import files
from cropline.doctor import cluster, examine
from tests.cluster import control_plane, object_store
from tests.cluster.databases import PASSWORD
from tests.cluster.object_store import READER, proxy
from tests.data_sets import photos


def test_kubeflow_pipelines_is_only_read_and_a_wrong_token_is_named(backend, monkeypatch):
    settings = Kubeflow(image="x", host=backend.host)
    assert cluster.check(settings).state == "ok"
    assert not any(backend.stored.values())
    monkeypatch.setenv("CROPLINE_KFP_TOKEN", "expired")
    with pytest.raises(CroplineError, match="Give a valid bearer token"):
        cluster.check(settings)


def test_what_the_namespace_lacks_is_named_until_the_manifests_are_applied(tmp_path, monkeypatch):
    settings = Kubeflow(image="x", context="test", service_account="cropline")
    with control_plane.started(tmp_path) as plane:
        monkeypatch.setenv("KUBECONFIG", plane.admin)
        missing = r"(?s)no volume claim cropline-work .*no service account cropline .*k8s/"
        with pytest.raises(CroplineError, match=missing):
            cluster.check(settings)
        in_a_bucket = Kubeflow(image="x", context="test", volume=None, workspace="s3://a/b")
        assert cluster.check(in_a_bucket).state == "ok"
        plane.kubectl("apply", "-k", Path(__file__).parents[2] / "k8s/base")
        assert cluster.check(settings).state == "ok"


def test_data_and_workspace_on_s3_and_a_database_server(s3, database, tmp_path, monkeypatch):
    files.copy_folder(str(photos(tmp_path, "a/1.jpg", "b/1.jpg")), f"{s3}/set")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)

    def findings():
        recipe = "model.backbone=small_cnn", "resources.gpus=0", database
        return dict(examine(f"{s3}/set", recipe, f"{s3}/w"))

    sound = findings()
    assert [sound[part].state for part in ("data", "storage", "database")] == ["ok"] * 3
    with object_store.settings(**READER):
        assert "S3 refused access" in findings()["storage"].message
    with proxy(lambda _, status: 200 if status == 412 else status):
        assert "ignores conditional writes" in findings()["storage"].message
    assert files.walk(f"{s3}/w") == {}
