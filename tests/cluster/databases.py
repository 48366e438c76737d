"""Real database servers on loopback, for ML Metadata."""

import getpass
import os
from contextlib import contextmanager

from tests.cluster.servers import free_port, output_of, running, succeeds
from tests.waiting import eventually

PASSWORD = "it's a s3cret"


@contextmanager
def postgresql(folder):
    """Gives the setting for a real PostgreSQL, which won't run as root."""
    port = free_port()
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
    (folder / "password").write_text(PASSWORD)
    access = "--username=cropline", "--auth=scram-sha-256", f"--pwfile={folder}/password"
    output_of(*user, "initdb", *access, "--no-sync", "--encoding=UTF8", folder / "data")
    server = "postgres", "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"
    with running(folder / "log", *user, *server):
        eventually(lambda: succeeds("pg_isready", "-h", "127.0.0.1", "-p", port))
        yield f"metadata.postgresql={{host: 127.0.0.1, port: {port}, user: cropline, dbname: runs}}"


@contextmanager
def mariadb(folder):
    """Gives the setting for a real MariaDB, whose user may use one database, not yet made."""
    port = free_port()
    common = "--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"
    output_of("mariadb-install-db", *common, "--skip-test-db")
    grant = f'GRANT ALL ON runs.* TO cropline@"127.0.0.1" IDENTIFIED BY "{PASSWORD}";'
    (folder / "init.sql").write_text(grant)
    flags = "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"
    flags += "--skip-name-resolve", f"--init-file={folder}/init.sql"
    with running(folder / "log", "/usr/sbin/mariadbd", *common, *flags):
        eventually(lambda: "ready for connections" in (folder / "log").read_text())
        yield f"metadata.mysql={{host: 127.0.0.1, port: {port}, user: cropline, database: runs}}"
