import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from components.core.storage import files
from pipelines.lock import Lease, LockedError, locked
from pipelines.workspace import Workspace
from tests.command import Started


@pytest.fixture
def workspace(tmp_path):
    found = Workspace(tmp_path / "workspace")
    found.prepare()
    return found


def lease(workspace, run, seconds=60):
    return Lease(workspace.folder, run, f"run {run}", seconds)


def test_on_a_full_disk_the_older_lease_makes_room(workspace, monkeypatch):
    with locked(workspace, "run"):
        pass
    create, write = files.create, files.write

    def with_room_for_one(function):
        def limited(path, data):
            if any(info.size for info in files.walk(workspace.path("lease")).values()):
                create(path, b"")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(path, data)

        return limited

    monkeypatch.setattr(files, "create", with_room_for_one(create))
    monkeypatch.setattr(files, "write", with_room_for_one(write))
    with locked(workspace, "prune"), pytest.raises(LockedError, match="`cropline prune`"):
        lease(workspace, "other").take()


def test_a_killed_process_leaves_no_lock(workspace, tmp_path):
    prelude = """
import os
from pipelines.lock import locked
from pipelines.workspace import Workspace
with locked(Workspace("workspace"), "run"):
    os.kill(os.getpid(), 9)
"""
    assert Started(cwd=tmp_path, prelude=prelude).wait().returncode == -signal.SIGKILL
    lease(workspace, "a").take()


def test_a_process_and_a_lease_keep_each_other_out(workspace):
    with locked(workspace, "rollback"), pytest.raises(LockedError, match="`cropline rollback`"):
        lease(workspace, "a").take()
    lease(workspace, "a").take()
    with pytest.raises(LockedError, match=r"run a, since .* ends in"), locked(workspace, "prune"):
        pass
    lease(workspace, "a").release()
    with locked(workspace, "prune"):
        pass


def test_a_lease_that_ran_out_is_good_until_someone_else_takes_the_workspace(workspace):
    lease(workspace, "a", 0.01).take()
    time.sleep(0.05)
    lease(workspace, "a", 0.01).renew()
    time.sleep(0.05)
    lease(workspace, "b").take()
    with pytest.raises(LockedError, match="ran out, and run b took"):
        lease(workspace, "a").renew()
    lease(workspace, "a").release()
    with pytest.raises(LockedError, match="in use by run b"):
        lease(workspace, "c").take()


def test_of_many_at_once_one_gets_the_lease(workspace):
    def tries(run):
        try:
            lease(workspace, str(run)).take()
        except LockedError:
            return False
        return True

    for _ in range(20):
        with ThreadPoolExecutor(8) as pool:
            got = list(pool.map(tries, range(8)))
        assert sum(got) == 1
        lease(workspace, str(got.index(True))).release()
