"""A real Dask scheduler with two worker processes, through Beam's DaskRunner."""

import json
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import distributed
import numpy as np
import pytest

from components.core.artifacts import embeddings
from components.core.errors import CroplineError
from components.core.inference import scoring
from components.core.inference.example_set import ExampleSet
from components.core.recipe import load_recipe
from components.core.recipe.schema import Beam
from components.core.stage.beam_workers import BeamWorkers
from components.core.stage.workers import Workers
from components.example_gen import source
from pipelines import local
from pipelines.workspace import Workspace
from tests.cluster.servers import free_port, running
from tests.data_sets import FROZEN
from tests.waiting import eventually

pytestmark = pytest.mark.slow

# Each worker notes the files that it writes. Once `armed` exists, the first to write a shard of
# Transform's is killed, with half of it written.
PRELOAD = """
import os
from contextlib import contextmanager, suppress
from components.core.storage import files
from components.core.storage.local import LocalStore

@contextmanager
def noted(path):
    with LocalStore().writing(path) as file:
        yield file
        if "transformed_examples" in path:
            with suppress(FileNotFoundError):
                os.rename("armed", "fired")
                file.truncate(file.tell() // 2)
                os.kill(os.getpid(), 9)
    with open(f"{os.getpid()}.written", "a") as notes:
        print(path, file=notes)

files.writing = noted
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("dask"), free_port()
    (folder / "preload.py").write_text(PRELOAD)
    address, repository = f"tcp://127.0.0.1:{port}", Path(__file__).parents[2]
    dask = "env", "-C", folder, f"PYTHONPATH={repository}", Path(sys.executable).with_name("dask")
    loopback = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    worker = "worker", address, *loopback, "--no-nanny", "--nthreads=1", "--preload=preload.py"
    with ExitStack() as stack:
        stack.enter_context(
            running(folder / "log", *dask, "scheduler", *loopback, f"--port={port}")
        )
        workers = [
            stack.enter_context(running(folder / f"{n}.log", *dask, *worker)) for n in (1, 2)
        ]
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=180)
        options = ["--runner=DaskRunner", f"--dask_client_address={address}"]
        yield SimpleNamespace(folder=folder, workers=workers, client=client, options=options)


def on_dask(cluster, scratch):
    return BeamWorkers(str(scratch), Beam(options=cluster.options))


def run(photos, folder, *settings):
    return local.run(load_recipe(photos, [*FROZEN, *settings]), Workspace(folder))


@pytest.fixture(scope="module")
def here(shape_photos, tmp_path_factory):
    return run(shape_photos, tmp_path_factory.mktemp("local") / "workspace")


def assert_alike(ours, theirs):
    for output in (("example_gen", "examples"), ("transform", "transformed_examples")):
        first, second = (
            {p.relative_to(folder): p.read_bytes() for p in folder.glob("Split-*/*")}
            for folder in (Path(result.output(*output)) for result in (ours, theirs))
        )
        assert len(first) >= 3
        assert first == second
    folders = [result.output("embedder", "embeddings") for result in (ours, theirs)]
    vectors = [embeddings.read_vectors(f, embeddings.read_index(f)) for f in folders]
    np.testing.assert_allclose(*vectors, atol=1e-6)
    assert ours.as_json()["metrics"] == pytest.approx(theirs.as_json()["metrics"], abs=1e-6)
    assert ours.model.endswith("/serving/1")


def test_a_run_gives_the_local_runs_examples_and_metrics(cluster, here, shape_photos, tmp_path):
    assert_alike(run(shape_photos, tmp_path, f"beam.options={json.dumps(cluster.options)}"), here)
    written = [(cluster.folder / f"{w.pid}.written").read_text() for w in cluster.workers]
    assert all(".tfrecord" in notes for notes in written)
    # The Evaluator applies the head to stored embeddings, so it has no work for Beam.
    for stage in ("example_gen", "transform", "embedder"):
        assert f"{tmp_path}/pipeline/{stage}/" in "".join(written)
    # The scheduler counts its own tasks as a client's, beside this test's.
    eventually(lambda: len(cluster.client.run_on_scheduler(clients)) == 2)


def clients(dask_scheduler):
    return list(dask_scheduler.clients)


def test_workers_load_the_model_and_score_as_the_stage_does(cluster, here, tmp_path):
    examples, model = here.output("example_gen", "examples"), here.workspace.model_in_service
    given = ExampleSet(examples, None, model), model
    ours, theirs = (scoring.score(*given, w) for w in (on_dask(cluster, tmp_path), Workers()))
    assert len(ours.raw) == 75
    np.testing.assert_allclose(*(s.tables["label"].score for s in (ours, theirs)), atol=1e-6)


def test_a_worker_that_cannot_see_the_workspace_is_named(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are in another folder.
    with pytest.raises(CroplineError) as raised:
        on_dask(cluster, "scratch").map("Negating", abs, [1, 2], [1, 1])
    named = f"The Beam worker on {socket.gethostname()} can't use the workspace: scratch/"
    assert str(raised.value).startswith(named)


def test_a_worker_that_cannot_see_the_data_quarantines_nothing(cluster, shape_photos, tmp_path):
    listed = source.open_source(load_recipe(shape_photos).data, ".")
    listed.listing.root = "/proc/self/cwd/photos"  # Not in the workers' working directory.
    with pytest.raises(CroplineError, match=r"worker on \S+ can't see the data in /proc/self/cwd"):
        listed.ingest(None, str(tmp_path), on_dask(cluster, tmp_path / "scratch"))


def test_a_scheduler_that_is_not_there_is_named(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = "--runner=DaskRunner", f"--dask_client_address={address}", "--dask_connection_timeout=1"
    with pytest.raises(CroplineError, match=f"Dask scheduler can't be reached: .*{address}"):
        BeamWorkers(str(tmp_path), Beam(options=flags)).map("Negating", abs, [1], [1])


def test_a_worker_that_is_killed_midway_changes_nothing(cluster, here, shape_photos, tmp_path):
    """It comes last, since it leaves one worker."""
    (cluster.folder / "armed").touch()
    assert_alike(run(shape_photos, tmp_path, f"beam.options={json.dumps(cluster.options)}"), here)
    assert {worker.poll() for worker in cluster.workers} == {None, -signal.SIGKILL}
