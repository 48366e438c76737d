import pytest

from components.core.storage import files
from tests.cluster import databases
from tests.cluster.databases import PASSWORD
from tests.command import cropline, sets
from tests.data_sets import QUICK, shapes
from tests.kubeflow_run import Run, local_settings


@pytest.fixture
def mariadb(tmp_path_factory):
    with databases.mariadb(tmp_path_factory.mktemp("mariadb")) as setting:
        yield setting


def states(found):
    return {stage["state"] for stage in found["stages"].values()}


def test_kubeflows_tasks_and_a_local_run_share_their_metadata_in_postgresql(database, tmp_path):
    secret = {"PGPASSWORD": PASSWORD}
    shapes(tmp_path / "photos")
    run = Run(
        tmp_path, tmp_path / "photos", *local_settings(tmp_path), database, environment=secret
    )
    message = "".join(done.stderr for done in run.until("pusher").values())
    assert "Pushed as version 1" in message
    # The workspace remembers its database.
    assert states(
        cropline("run", "photos", *sets(*QUICK), "--json", cwd=tmp_path, **secret).json
    ) == {"cached"}
    rows = cropline("runs", "--json", cwd=tmp_path, **secret).json
    assert [row["verdict"] for row in rows] == ["unchanged", "pushed"]
    assert not list(tmp_path.rglob("*.sqlite"))
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in written + message.encode()

    reason = "it's 100%5C \\'; \"süß\"\n"
    cropline(
        "run",
        "photos",
        *sets(*QUICK, "gate.max.loss=0", "seed=1"),
        "--accept",
        reason,
        cwd=tmp_path,
        **secret,
    )
    assert cropline("runs", "--json", cwd=tmp_path, **secret).json[0]["accepted"] == reason

    wrong = cropline("runs", cwd=tmp_path, status=1, PGPASSWORD="wr0ng").stderr
    assert "PGPASSWORD" in wrong
    assert "wr0ng" not in wrong
    other = sets(database, "metadata.postgresql.dbname=other")
    assert "Use a new workspace" in cropline("run", "photos", *other, cwd=tmp_path, status=2).stderr


def test_a_workspace_in_cloud_storage_with_mariadb(mariadb, bucket, tmp_path):
    def command(*arguments, **options):
        where = "--workspace", f"{bucket}/w", "--json"
        return cropline(*arguments, *where, cwd=tmp_path, MYSQL_PWD=PASSWORD, **options).json

    files.copy_folder(str(shapes(tmp_path / "photos")), f"{bucket}/set")
    command("run", f"{bucket}/set", status=2)
    run = "run", f"{bucket}/set", *sets(*QUICK, mariadb)
    found = command(*run)
    assert (found["model"], found["metrics"]["accuracy"]) == (f"{bucket}/w/serving/1", 1)
    assert states(command(*run)) == {"cached"}
    files.remove(f"{bucket}/set/red/0.jpg")
    reason = "it's 100%5C \\'; \"süß\" 🐈\n"
    refused = *run, *sets("gate.max.loss=0"), "--accept", reason
    assert command(*refused)["model"] == f"{bucket}/w/serving/2"
    assert command("runs")[0]["accepted"] == reason
    assert command("rollback")["restores"] == 1
    assert command("prune", "--keep", "1")["removed"]["versions"]
    assert command("predict", "photos/red/0.jpg")[0]["label"] == "red"
    assert len(command("runs")) == 3
    wrong = cropline(
        "runs", "--workspace", f"{bucket}/w", cwd=tmp_path, status=1, MYSQL_PWD="wr0ng"
    )
    assert "MYSQL_PWD. On MySQL 8, the user must be identified with" in wrong.stderr
    assert "wr0ng" not in wrong.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
