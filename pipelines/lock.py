"""One holder for a workspace at a time.

The holder writes `lease/<n>.json`, one above the newest. Only one can create that file, on a disk
and in an object store alike. A process on a disk also holds a file lock, and its lease lasts as
long as that does. Any other lease lasts until a time, which its holder keeps moving on.
"""

import os
import posixpath
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import filelock
from pydantic import BaseModel

from components.core.errors import CroplineError
from components.core.progress import duration, log
from components.core.recipe.cluster import Kubeflow
from components.core.storage import files, full_disk
from pipelines.workspace import FILE_LOCK, LEASE, Workspace

_PROCESS_SECONDS = 120  # For a process that can have no file lock.
_WRITING_SECONDS = 10
# Some S3 stores, such as SeaweedFS 4.09, let two creates that overlap both succeed. The later one
# stays, so a holder waits for it to land before it looks.
_SETTLING_SECONDS = 2


class LockedError(CroplineError):
    pass


class _Claim(BaseModel):
    run: str
    holder: str
    since: float
    until: float | None  # None while the file lock stands for it, and 0 once it is released.


class Lease:
    def __init__(self, folder: str, run: str, holder: str, seconds: float | None) -> None:
        self._folder, self._seconds = folder, seconds
        self._claim = _Claim(run=run, holder=holder, since=time.time(), until=0)

    @classmethod
    def of_kubeflow_run(cls, workspace: Workspace, run: str, settings: Kubeflow) -> "Lease":
        return cls(workspace.folder, run, f"the Kubeflow run {run}", 60 * settings.lease_minutes)

    @property
    def run(self) -> str:
        return self._claim.run

    def _path(self, number: int) -> str:
        return files.join(self._folder, LEASE, f"{number}.json")

    def _numbers(self) -> list[int]:
        names = files.names(files.join(self._folder, LEASE))
        return sorted(int(stem) for name in names if (stem := name.removesuffix(".json")).isdigit())

    def _newest(self) -> tuple[int, _Claim | None]:
        number = max(self._numbers(), default=0)
        try:
            return number, _Claim.model_validate_json(files.read(self._path(number)))
        except FileNotFoundError:
            return number, None
        except ValueError:  # It is being written, or its writer was killed.
            info = files.info(self._path(number))
            at = info.modified_ns / 1e9 if info else 0
            return number, _Claim(
                run="", holder="another run", since=at, until=at + _WRITING_SECONDS
            )

    def _ours(self, seconds: float | None) -> bytes:
        until = seconds and time.time() + seconds
        return self._claim.model_copy(update={"until": until}).model_dump_json().encode()

    def _is_live(self, claim: _Claim) -> bool:
        if claim.until is not None:
            return claim.until > time.time()
        if self._seconds is None:
            return False  # The file lock is ours now.
        try:
            with _file_lock(self._folder):
                return False
        except filelock.Timeout:
            return True

    def refusal(self) -> LockedError:
        claim, message = self._newest()[1], "another run."
        if claim and claim.until != 0:
            since = datetime.fromtimestamp(claim.since, UTC)
            message = f"{claim.holder}, since {since:%Y-%m-%d %H:%M} UTC."
            if claim.until:
                left = duration(max(claim.until - time.time(), 0))
                message += f" If that has died, its lease ends in {left}."
        return LockedError(f"The workspace {self._folder} is in use by {message}")

    def take(self) -> None:
        number, claim = self._newest()
        if claim and claim.run != self._claim.run and self._is_live(claim):
            raise self.refusal()
        path, ours = self._path(number + 1), self._ours(self._seconds)
        self._create(number + 1, ours)
        if path.startswith("s3://"):
            time.sleep(_SETTLING_SECONDS)
        *older, newest = self._numbers() or [0]
        # The file decides, since a client that tries again is refused by its own first try.
        if newest != number + 1 or not _holds(path, ours):
            raise self.refusal()
        for number in older:
            files.remove(self._path(number))

    def _create(self, number: int, claim: bytes) -> None:
        """`prune` must work on a full disk, so there the older leases make room for this one."""
        path = self._path(number)
        try:
            files.create(path, claim)
        except OSError as error:
            # An empty file takes no space, so it was made, and it keeps the others out.
            if not (full_disk.caused(error) and files.info(path)):
                raise
            for older in (other for other in self._numbers() if other < number):
                files.remove(self._path(older))
            try:
                files.write(path, claim)
            except OSError:
                files.remove(path)
                raise

    def renew(self) -> None:
        """A lease that has run out is still good, if nobody has held the workspace since."""
        self._extend(self._seconds)

    def release(self) -> None:
        with suppress(LockedError, OSError):
            self._extend(0)

    def _extend(self, seconds: float | None) -> None:
        number, claim = self._newest()
        if claim is None or claim.run != self._claim.run:
            raise LockedError(
                f"This run's lease on {self._folder} ran out, and "
                f"{claim.holder if claim else 'another run'} took the workspace. Start a new run, "
                "which resumes the work. If pods wait long to start, raise kubeflow.lease_minutes."
            )
        self._claim.since = claim.since
        files.write(self._path(number), self._ours(seconds))

    def _check(self) -> None:
        claim = self._newest()[1]
        if claim is None or claim.run != self._claim.run or not self._is_live(claim):
            raise LockedError("The run that started this worker has ended.")

    @contextmanager
    def held(self) -> Iterator[None]:
        self.take()
        try:
            with self.kept():
                yield
        finally:
            self.release()

    @contextmanager
    def kept(self, renewing: bool = True) -> Iterator[None]:
        """Stops this process if the lease is lost. A run's helper only watches it."""
        ended = threading.Event()

        def keep(seconds: float) -> None:
            while not ended.wait(min(seconds / 4, 30)):
                try:
                    self.renew() if renewing else self._check()
                except LockedError as error:
                    log.warning("%s", error)
                    os.kill(os.getpid(), signal.SIGTERM)
                    return
                except (CroplineError, OSError) as error:
                    log.warning("The workspace's lease couldn't be reached: %s", error)

        keeper = threading.Thread(target=keep, args=[self._seconds or 3600], daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()


def _holds(path: str, data: bytes) -> bool:
    try:
        return files.read(path) == data
    except FileNotFoundError:
        return False


def _file_lock(folder: str) -> filelock.BaseFileLock:
    return filelock.FileLock(files.join(folder, FILE_LOCK), blocking=False)


@contextmanager
def locked(workspace: Workspace, command: str) -> Iterator[None]:
    """Holds the workspace for this process. A file lock ends with it, however it ends."""
    holder = f"`cropline {command}`, process {os.getpid()} on {socket.gethostname()}"
    is_remote = files.is_url(workspace.folder)
    seconds = _PROCESS_SECONDS if is_remote else None
    lease = Lease(workspace.folder, uuid.uuid4().hex, holder, seconds)
    with ExitStack() as stack:
        try:
            if not is_remote:
                stack.enter_context(_file_lock(workspace.folder))
        except filelock.Timeout:
            raise lease.refusal() from None
        lease.take()
        stack.callback(lease.release)
        workspace.reload()  # Another run may have made it at the same moment.
        if is_remote:
            stack.enter_context(lease.kept())
        yield


@contextmanager
def editing(path: str) -> Iterator[None]:
    """Keeps other processes from editing one file meanwhile, whoever holds its workspace."""
    folder, name = posixpath.split(path if files.is_url(path) else os.path.realpath(path))
    lock = files.join(folder, f".{name}.lock")
    with ExitStack() as stack:
        try:
            if files.is_url(path):
                lease = Lease(lock, uuid.uuid4().hex, "another process", _PROCESS_SECONDS)
                lease.take()
                stack.callback(lease.release)
            else:
                stack.enter_context(filelock.FileLock(lock, _WRITING_SECONDS, poll_interval=0.005))
        except (LockedError, filelock.Timeout):
            raise LockedError(f"Another process is writing {path}.") from None
        yield
