import uuid

import pytest

from tests.cluster import databases, object_store, pipelines_server


@pytest.fixture
def specification(real_data):
    return real_data / "kubeflow/kfp_api_single_file.swagger.json"


@pytest.fixture
def backend(specification, monkeypatch, tmp_path):
    """Commands find it, and its token, in their environment. They find no Kubernetes."""
    with pipelines_server.serving(specification) as found:
        monkeypatch.setenv("KF_PIPELINES_ENDPOINT", found.host)
        monkeypatch.setenv("CROPLINE_KFP_TOKEN", pipelines_server.TOKEN)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
        yield found


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with object_store.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as variables:
        yield variables


@pytest.fixture
def s3(seaweedfs):
    """A new folder in a bucket, with the endpoint and the credentials in the environment."""
    with object_store.settings(**seaweedfs):
        yield f"s3://cropline/{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    with databases.postgresql(tmp_path_factory.mktemp("postgresql")) as setting:
        yield setting
