import getpass
import os

import pytest

from components.core.storage import files
from tests.cluster.servers import eventually, free_port, output_of, running, succeeds
from tests.command import cropline, sets
from tests.data_sets import QUICK, shapes
from tests.kubeflow_run import Run, local_settings

PASSWORD = "it's a s3cret"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """The setting for a real PostgreSQL, which won't run as root."""
    folder, port = tmp_path_factory.mktemp("postgresql"), free_port()
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
    (folder / "password").write_text(PASSWORD)
    access = "--username=cropline", "--auth=scram-sha-256", f"--pwfile={folder}/password"
    output_of(*user, "initdb", *access, "--no-sync", "--encoding=UTF8", folder / "data")
    server = "postgres", "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"
    with running(folder / "log", *user, *server):
        eventually(lambda: succeeds("pg_isready", "-h", "127.0.0.1", "-p", port))
        yield f"metadata.postgresql={{host: 127.0.0.1, port: {port}, user: cropline, dbname: runs}}"


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    """The setting for a real MariaDB, whose user has rights to one database that isn't made yet."""
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    common = "--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"
    output_of("mariadb-install-db", *common, "--skip-test-db")
    grant = f'GRANT ALL ON runs.* TO cropline@"127.0.0.1" IDENTIFIED BY "{PASSWORD}";'
    (folder / "init.sql").write_text(grant)
    flags = "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"
    flags += "--skip-name-resolve", f"--init-file={folder}/init.sql"
    with running(folder / "log", "/usr/sbin/mariadbd", *common, *flags):
        eventually(lambda: "ready for connections" in (folder / "log").read_text())
        yield f"metadata.mysql={{host: 127.0.0.1, port: {port}, user: cropline, database: runs}}"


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


def test_a_workspace_in_a_bucket_with_worker_processes_and_mariadb(mariadb, bucket, tmp_path):
    """No stage can lean on a shared process or on a local disk."""

    def command(*arguments, **options):
        where = "--workspace", f"{bucket}/w", "--json"
        return cropline(*arguments, *where, cwd=tmp_path, MYSQL_PWD=PASSWORD, **options).json

    files.copy_folder(str(shapes(tmp_path / "photos")), f"{bucket}/set")
    command("run", f"{bucket}/set", status=2)
    run = "run", f"{bucket}/set", *sets(*QUICK, mariadb)
    found = command(*run, *sets("beam={mode: multi_processing, workers: 2}"))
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
