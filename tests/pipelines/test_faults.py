"""Kills, full disks and damage. `make faults` runs all of them, and `make test` a few."""

import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import whole
from components.core.inference.served import ServedModel
from components.core.registry import serving
from tests.command import Started, cropline, sets
from tests.data_sets import QUICK, QUICK_STAGES, shapes

pytestmark = pytest.mark.slow

RUN = "run", "photos", *sets(*QUICK, "checkpoints.minutes=0"), "--json"

# `fault` happens some seconds into a stage, or else as that ends.
AT = """
import os, threading
from pipelines.commands.wording import StagePrinter
{fault}
once = threading.Lock()
def strike():
    if once.acquire(False):
        fault()
started, finished = StagePrinter.started, StagePrinter.finished
def on_start(self, stage, stages):
    started(self, stage, stages)
    if stage == {stage!r}:
        threading.Timer({seconds}, strike).start() if {seconds} else strike()
def on_finish(self, stage, result):
    if stage == {stage!r}:
        strike()
    finished(self, stage, result)
StagePrinter.started, StagePrinter.finished = on_start, on_finish
"""
KILL = "def fault(): os.kill(os.getpid(), 9)"
FILL = """
def fault():
    free = os.statvfs(".")
    with open("filler", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, free.f_bavail * free.f_frsize - {left})
"""


def some(cases, usual):
    return cases if os.getenv("CROPLINE_ALL_FAULTS") else [cases[n] for n in usual]


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """A model in service and new data, and what an undisturbed run makes of that."""
    root = tmp_path_factory.mktemp("faults") / "before"
    shapes(root / "photos")
    cropline(*RUN, cwd=root)
    shapes(root / "photos", per_class=4, first=100)
    undisturbed = shutil.copytree(root, root.with_name("undisturbed"))
    found = cropline(*RUN, cwd=undisturbed).json
    return root, found


@pytest.fixture
def root(before, tmp_path):
    return shutil.copytree(before[0], tmp_path / "copy")


def assert_a_model_serves(root):
    folder = serving.model_in_service(f"{root}/workspace/serving")
    assert serving.id_of(folder)
    photo = (root / "photos/red/1.jpg").read_bytes()
    assert ServedModel(folder).on_images([photo], [whole("")])["label"].rows.argmax() == 2


def assert_recovers(root, before, same_order=True):
    """Examples that are made from nothing have another order, and so give other weights."""
    assert_a_model_serves(root)
    found = (done := cropline(*RUN, cwd=root)).json
    ours, undisturbed = (ModelCard.load(run["model"]) for run in (found, before[1]))
    assert (found["model"], ours.data) == (f"{root}/workspace/serving/2", undisturbed.data)
    assert ours.id == undisturbed.id or not same_order
    return done.stderr


@pytest.mark.parametrize("seed", some(range(30), [3, 5]))
def test_a_kill(root, before, seed):
    stage = QUICK_STAGES[seed % 6]
    seconds = random.Random(seed).random() * before[1]["stages"][stage]["seconds"]
    cropline(
        *RUN,
        cwd=root,
        status=-signal.SIGKILL,
        prelude=AT.format(fault=KILL, stage=stage, seconds=seconds),
    )
    assert_recovers(root, before)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "small", tmp_path]).returncode:
        pytest.skip("a small disk can't be mounted")
    yield
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


FULL = [
    (stage, left)
    for stage in QUICK_STAGES
    for left in (0, 90_000 if stage != "validator" else 20_000)
]


@pytest.mark.parametrize(("stage", "left"), some([*FULL, ("trainer", 400_000)], [7]))
def test_a_full_disk(small_disk, root, before, stage, left):
    prelude = AT.format(fault=FILL.format(left=left), stage=stage, seconds=0)
    assert "is full" in cropline(*RUN, cwd=root, status=1, prelude=prelude).stderr
    (root / "filler").unlink()
    assert_recovers(root, before)


MEDDLE = """
import os
from components.example_gen import ingestion
step = ingestion.{step}
def meddling(*arguments):
    {change}
    return step(*arguments)
ingestion.{step} = meddling
"""
CHANGES = ["os.remove('../photos/red/100.jpg')", "open('../photos/red/100.jpg', 'ab').write(b'x')"]


@pytest.mark.parametrize(
    ("step", "change"), some([(s, c) for s in ("store", "survey") for c in CHANGES], [0, 2])
)
def test_a_source_file_that_changes_during_the_run(root, before, step, change):
    options = {"prelude": MEDDLE.format(step=step, change=change), "status": int(step == "store")}
    message = cropline(*RUN, "--until", "validator", cwd=root, **options).stderr
    assert "red/100.jpg" in message or "still being written" in message
    shutil.copy2(before[0] / "photos/red/100.jpg", root / "photos/red")
    assert_a_model_serves(root)
    found = cropline(*RUN, cwd=root).json
    assert (sum(found["examples"].values()), found["blessed"]) == (87, True)


def test_two_runs_at_once(root, before):
    both = [Started(*RUN, cwd=root) for _ in range(2)]
    winner, loser = sorted((run.wait() for run in both), key=lambda run: run.returncode)
    assert (winner.returncode, loser.returncode) == (0, 1)
    assert "is in use by" in loser.stderr
    assert_recovers(root, before)


def flip(path):
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2] ^= 0xFF
    Path(path).write_bytes(content)


DAMAGED = [
    ("transform", "Split-train/*", "transform"),
    ("example_gen", "manifest.parquet", "transform"),
    ("example_gen", "Split-val/*", "trainer"),
    ("transform", "summary.json", "transform"),
    ("trainer", "Format-Serving/saved_model.pb", "trainer"),
]


@pytest.mark.parametrize(("stage", "pattern", "until"), some(DAMAGED, [0]))
def test_a_damaged_artifact(root, before, stage, pattern, until):
    outputs = cropline(*RUN, "--until", until, cwd=root).json["stages"][stage]["outputs"]
    flip(next(path for folder in outputs.values() for path in sorted(Path(folder).glob(pattern))))
    # Only reading a shard shows its damage, which the run after that mends.
    message = cropline(*RUN, cwd=root, status=1).stderr if "Split" in pattern else ""
    assert "is damaged" in message + assert_recovers(root, before, pattern != "manifest.parquet")


def test_a_damaged_checkpoint(root, before):
    old = set(root.glob("workspace/checkpoints/*/*/*.npz"))
    cropline(*RUN, "--until", "trainer", cwd=root)
    flip(sorted(set(root.glob("workspace/checkpoints/*/*/*.npz")) - old)[-1])
    shutil.rmtree(root / "workspace/pipeline/trainer")
    assert "Trying the one before" in assert_recovers(root, before)
