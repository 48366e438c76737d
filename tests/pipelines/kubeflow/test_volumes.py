import errno
from pathlib import Path

import pytest
import yaml

from components.core.recipe.cluster import Kubeflow
from pipelines.kubeflow import volumes

K8S = Path(__file__).parents[3] / "k8s"


@pytest.mark.parametrize(
    ("number", "advice", "wrong"),
    [
        (errno.EACCES, "k8s/make-writable.yaml is a Job that runs `chown 7:8`", "read-only"),
        (errno.EROFS, "is read-only for every user", "kubeflow.user"),
        (errno.ENOSPC, "Make the volume cropline-work larger", "kubeflow.user"),
    ],
)
def test_the_advice_on_a_workspace_fits_the_error(number, advice, wrong):
    told = volumes.advice_on_writing(Kubeflow(user=7, group=8), OSError(number, "refused"))
    assert advice in told
    assert wrong not in told


def test_writable_data_gets_the_advice_that_the_nfs_overlay_follows(tmp_path, caplog):
    volumes.warn_of_writable_data(Kubeflow(data_volume="photos", data_mount=str(tmp_path)))
    assert "`mountOptions: [ro]`" in caplog.text
    assert "readOnly" not in caplog.text
    volume, _ = yaml.safe_load_all((K8S / "overlays/nfs-data/data.yaml").read_text())
    assert volume["spec"]["mountOptions"] == ["ro"]
