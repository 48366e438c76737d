import os

import pytest

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.core.recipe.schema import Beam
from components.core.stage.beam_workers import BeamWorkers
from components.core.stage.workers import in_chunks
from components.core.storage import files
from tests.data_sets import list_source, write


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
