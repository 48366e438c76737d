import errno
import os
import signal
import sys
import threading

import pytest
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.local_job_service import LocalJobServicer

from components.core.errors import CroplineError, InputError
from components.core.recipe.data import Data
from components.core.recipe.schema import Beam
from components.core.stage import beam_job
from components.core.stage.beam_workers import BeamWorkers
from components.core.stage.workers import in_chunks
from components.core.storage import files
from tests.command import FORKS
from tests.data_sets import list_source, write
from tests.waiting import eventually


def test_worker_processes_find_our_code_from_a_folder_with_its_own_components(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(
        write(tmp_path, {"components/__init__.py": "raise SystemExit('the wrong one')"})
    )
    workers = BeamWorkers(str(tmp_path / "scratch"), Beam(mode="multi_processing", workers=2))
    found = workers.map("Reading", files.read, ["/proc/self/stat"] * 16, [1] * 16)
    processes = {int(line.split()[0]) for line in found}
    assert len(processes) == 2
    assert os.getpid() not in processes
    assert files.walk(str(tmp_path / "scratch")) == {}


def test_results_keep_their_order_and_a_failure_its_message(tmp_path):
    workers = BeamWorkers(str(tmp_path), Beam())
    assert workers.map("Negating", abs, range(0, -20, -1), [1] * 20) == list(range(20))
    with pytest.raises(InputError, match=r"^The data folder /absent doesn't exist"):
        workers.map("Listing", list_source, [Data(path="/absent")], [1])
    with pytest.raises(InputError, match=r"^beam\.options: Unexpected pipeline runner: Dusk"):
        BeamWorkers(str(tmp_path), Beam(options=["--runner=Dusk"])).map("Negating", abs, [1], [1])


def fill_the_disk(_):
    def write(path, _data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    files.write, sys.stderr = write, open("/dev/full", "w", buffering=1)  # noqa: SIM115
    files.write("shard", b"")


def report_failure(pipe, scratch, mode, work, task):
    os.setsid()
    try:
        BeamWorkers(scratch, Beam(mode=mode, workers=1)).map("Failing", work, [task], [1])
    except (CroplineError, OSError) as error:
        pipe.send(str(error))


@pytest.mark.parametrize(
    ("mode", "work", "task", "message"),
    [
        ("multi_threading", fill_the_disk, None, "No space left on device"),
        ("multi_processing", signal.raise_signal, signal.SIGKILL, "A Beam worker process died"),
    ],
    ids=["full disk", "killed"],
)
def test_a_worker_that_cannot_report_its_failure_ends_the_job(tmp_path, mode, work, task, message):
    ours, theirs = FORKS.Pipe()
    job = FORKS.Process(target=report_failure, args=(theirs, str(tmp_path), mode, work, task))
    job.start()
    job.join(120)
    if has_hung := job.is_alive():
        os.killpg(job.pid, signal.SIGKILL)
    assert not has_hung
    assert ours.poll()
    assert message in ours.recv()


@pytest.mark.parametrize(
    ("items", "chunks"), [(0, 0), (5, 1), (100, 4), (6400, 32), (1_000_000, 489)]
)
def test_chunks_are_even_and_lose_nothing(items, chunks):
    found = in_chunks(list(range(items)))
    assert len(found) == chunks
    assert [item for chunk in found for item in chunk] == list(range(items))
    assert len(set(map(len, found))) <= 2


def test_a_job_leaves_the_environment_as_it_was(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    workers = BeamWorkers(str(tmp_path), Beam())
    assert workers.map("Reading", os.getenv, ["PYTHONSAFEPATH"], [1]) == ["1"]
    assert "PYTHONSAFEPATH" not in os.environ


@pytest.fixture
def job_server(tmp_path):
    """Beam's own job service, which speaks the protocol of Flink's and Spark's, and its options."""
    service = LocalJobServicer(str(tmp_path / "staging"))
    endpoint = f"--job_endpoint=localhost:{service.start_grpc_server()}"
    flags = "--runner=PortableRunner", endpoint, "--environment_type=LOOPBACK"
    yield service, Beam(options=(*flags, "--sdk_location=container"))
    service.stop()


def stop_the_stage(task):
    number, cancelled = task
    eventually(lambda: callable(signal.getsignal(signal.SIGTERM)))  # The stage is waiting.
    signal.pthread_kill(threading.main_thread().ident, number)
    eventually(lambda: os.path.exists(cancelled))


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, CroplineError)]
)
def test_a_stopped_stage_cancels_its_job(job_server, tmp_path, number, error):
    service, settings = job_server
    workers = BeamWorkers(str(tmp_path / "scratch"), settings)
    with pytest.raises(error):
        workers.map("Stopping", stop_the_stage, [(number, tmp_path / "cancelled")], [1])
    [job] = service.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
    (tmp_path / "cancelled").touch()
    assert job.state == beam_job_api_pb2.JobState.CANCELLED
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_portable_runners_worker_without_the_workspace_is_named(
    job_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "write", lambda *_: None)  # The worker's disk lacks the tasks.
    with pytest.raises(CroplineError, match=r"^The Beam worker on \S+ can't .*/tasks/0: No such"):
        BeamWorkers(str(tmp_path), job_server[1]).map("Negating", abs, [1], [1])


@pytest.mark.parametrize("runner", ["FlinkRunner", "SparkRunner"])
def test_without_java_flink_and_spark_need_a_job_endpoint(
    job_server, tmp_path, monkeypatch, runner
):
    def negated(*options):
        settings = Beam(options=(*options, f"--runner={runner}"))
        return BeamWorkers(str(tmp_path), settings).map("Negating", abs, [-1], [1])

    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=rf"{runner} .* Java.*--job_endpoint"):
        negated(f"--{runner[:5].lower()}_job_server_jar={tmp_path}/absent.jar")
    assert negated(*job_server[1].options) == [1]


@pytest.mark.parametrize(
    ("kind", "settings", "images", "jobs"),
    [
        ("for_update", Beam(), 100, 0),
        ("for_update", Beam(), 1000, 1),
        ("for_update", Beam(workers=1), 100, 1),
        ("for_copying", Beam(), 1000, 0),
        ("for_copying", Beam(), 10_000, 1),
    ],
)
def test_little_work_starts_no_beam_job_unless_the_recipe_sets_beam(
    tmp_path, monkeypatch, kind, settings, images, jobs
):
    started, run = [], beam_job.run
    monkeypatch.setattr(beam_job, "run", lambda *given: started.append(run(*given)))
    workers = getattr(BeamWorkers(str(tmp_path), settings), kind)()
    assert (workers.map("Negating", abs, [-1], [images]), len(started)) == ([1], jobs)
