"""Kills, full disks and damage. `make faults` runs all of them, and `make test-system` a few."""

import itertools
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.images.geometry import whole
from components.core.inference import loading
from components.core.inference.held_out import Example
from components.core.registry import serving
from components.core.stages import STAGES
from tests.command import Started, cropline, sets
from tests.data_sets import FROZEN, QUICK, QUICK_STAGES, shapes

pytestmark = pytest.mark.slow
only_with_all_faults = pytest.mark.skipif(
    not os.getenv("CROPLINE_ALL_FAULTS"), reason="`make faults` runs it"
)

RUN = "run", "photos", *sets(*QUICK, "checkpoints.minutes=0"), "--json"

# `fault` happens some seconds into a stage, or else as that ends.
AT = """
import os, threading
from cropline.cli.wording import StagePrinter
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
    assert loading.load(folder).predict([Example(photo, whole(""))])["label"].rows.argmax() == 2


def assert_recovers(root, before, same_order=True):
    """Examples that are made from nothing have another order, and so give other weights."""
    assert_a_model_serves(root)
    found = (done := cropline(*RUN, cwd=root)).json
    ours, undisturbed = (ModelCard.load(run["model"]) for run in (found, before[1]))
    assert (found["model"], ours.data) == (f"{root}/workspace/serving/2", undisturbed.data)
    assert ours.id == undisturbed.id or not same_order
    return done.stderr


@pytest.mark.parametrize("seed", some(range(30), [3]))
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


@only_with_all_faults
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


@only_with_all_faults
def test_a_damaged_checkpoint(root, before):
    old = set(root.glob("workspace/checkpoints/*/*/*.npz"))
    cropline(*RUN, "--until", "trainer", cwd=root)
    flip(sorted(set(root.glob("workspace/checkpoints/*/*/*.npz")) - old)[-1])
    shutil.rmtree(root / "workspace/pipeline/trainer")
    assert "Trying the one before" in assert_recovers(root, before)


EMBED = "run", "photos", *sets(*FROZEN), "--json"


@pytest.fixture(scope="module")
def embedded(before):
    """What an undisturbed run with a frozen backbone makes of `before`."""
    root = shutil.copytree(before[0], before[0].with_name("embedded"))
    found = cropline(*EMBED, "--until", "label_audit", cwd=root).json
    return found["stages"], stored_embeddings(found)


def stored_embeddings(found):
    folder = found["stages"]["embedder"]["outputs"]["embeddings"]
    index = embeddings.read_index(folder).sort_values("key")
    return list(index.key), embeddings.read_vectors(folder, index)


def assert_embeds_the_same(root, embedded):
    assert_a_model_serves(root)
    keys, vectors = stored_embeddings(cropline(*EMBED, "--until", "label_audit", cwd=root).json)
    assert keys == embedded[1][0]
    np.testing.assert_allclose(vectors, embedded[1][1], atol=1e-3)


@only_with_all_faults
@pytest.mark.parametrize("seed", range(6))
def test_a_kill_while_embedding(root, embedded, seed):
    stage = "embedder" if seed < 5 else "label_audit"
    seconds = random.Random(seed).random() * embedded[0][stage]["seconds"]
    prelude = AT.format(fault=KILL, stage=stage, seconds=seconds)
    cropline(*EMBED, cwd=root, status=-signal.SIGKILL, prelude=prelude)
    assert_embeds_the_same(root, embedded)


@only_with_all_faults
@pytest.mark.parametrize("stage", ["embedder", "label_audit"])
def test_a_full_disk_while_embedding(small_disk, root, embedded, stage):
    prelude = AT.format(fault=FILL.format(left=0), stage=stage, seconds=0)
    assert "is full" in cropline(*EMBED, cwd=root, status=1, prelude=prelude).stderr
    (root / "filler").unlink()
    assert_embeds_the_same(root, embedded)


@pytest.fixture(scope="module")
def before_a_new_head(tmp_path_factory):
    """The same as `before` with a frozen backbone, of which an update exports only the head."""
    shapes((root := tmp_path_factory.mktemp("faults") / "head") / "photos")
    cropline(*EMBED, cwd=root)
    shapes(root / "photos", per_class=4, first=100)
    undisturbed = shutil.copytree(root, root.with_name("undisturbed head"))
    return root, cropline(*EMBED, cwd=undisturbed).json


def assert_ends_with_the_same_head(root, before_a_new_head):
    assert_a_model_serves(root)
    found = cropline(*EMBED, cwd=root).json
    assert (found["model"], found["damaged"]) == (f"{root}/workspace/serving/2", None)
    assert found["evaluation"]["model"] == before_a_new_head[1]["evaluation"]["model"]
    again = cropline(*EMBED, cwd=root).json
    assert {stage["state"] for stage in again["stages"].values()} == {"cached"}


@pytest.mark.parametrize("seed", some(range(16), [5]))
def test_a_kill_while_only_the_head_is_new(before_a_new_head, tmp_path, seed):
    root, stage = shutil.copytree(before_a_new_head[0], tmp_path / "copy"), STAGES[seed % 8]
    seconds = random.Random(seed).random() * before_a_new_head[1]["stages"][stage]["seconds"]
    prelude = AT.format(fault=KILL, stage=stage, seconds=seconds)
    cropline(*EMBED, cwd=root, status=-signal.SIGKILL, prelude=prelude)
    assert_ends_with_the_same_head(root, before_a_new_head)


def test_a_full_disk_while_only_the_head_is_new(small_disk, before_a_new_head, tmp_path):
    root = shutil.copytree(before_a_new_head[0], tmp_path / "copy")
    prelude = AT.format(fault=FILL.format(left=90_000), stage="trainer", seconds=0)
    assert "is full" in cropline(*EMBED, cwd=root, status=1, prelude=prelude).stderr
    (root / "filler").unlink()
    assert_ends_with_the_same_head(root, before_a_new_head)


def test_a_damaged_shard_is_named_and_the_next_run_mends_it(before_a_new_head, tmp_path):
    root = shutil.copytree(before_a_new_head[0], tmp_path / "copy")
    stages = cropline(*EMBED, "--until", "validator", cwd=root).json["stages"]
    for shard in Path(stages["example_gen"]["outputs"]["examples"]).glob("Split-train/*"):
        flip(shard)
    assert "is damaged" in cropline(*EMBED, cwd=root, status=1).stderr
    assert_ends_with_the_same_head(root, before_a_new_head)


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
def test_a_source_file_that_changes_during_the_run(before_a_new_head, tmp_path, step, change):
    root = shutil.copytree(before_a_new_head[0], tmp_path / "copy")
    options = {"prelude": MEDDLE.format(step=step, change=change), "status": int(step == "store")}
    message = cropline(*EMBED, "--until", "validator", cwd=root, **options).stderr
    assert "red/100.jpg" in message or "still being written" in message
    shutil.copy2(before_a_new_head[0] / "photos/red/100.jpg", root / "photos/red")
    assert_a_model_serves(root)
    found = cropline(*EMBED, cwd=root).json
    assert (sum(found["examples"].values()), found["blessed"]) == (87, True)


# Kills the process when it has recorded so many stages in ML Metadata.
KILL_AT_RECORD = """
import itertools, os
from ml_metadata import MetadataStore
recorded, put = itertools.count(), MetadataStore.put_execution
def put_unless_killed(*arguments):
    assert len(arguments) == 4  # TFX's own calls have others.
    return os.kill(os.getpid(), 9) if next(recorded) == {stages} else put(*arguments)
MetadataStore.put_execution = put_unless_killed
"""


@pytest.mark.parametrize("stages", some(range(len(STAGES)), [3]))
def test_a_kill_in_an_unchanged_run(before_a_new_head, tmp_path, stages):
    root = shutil.copytree(before_a_new_head[0].with_name("undisturbed head"), tmp_path / "copy")
    cropline(*EMBED, cwd=root)  # The data has moved, which only the long way can tell.
    cropline(*EMBED, cwd=root, status=-signal.SIGKILL, prelude=KILL_AT_RECORD.format(stages=stages))
    assert_ends_with_the_same_head(root, before_a_new_head)


# Kills the process just before it renames or deletes a file or folder for the nth time.
KILL_AT_CHANGE = """
import itertools, os, sys
changes = itertools.count(1)
def watch(event, _):
    if event in ("os.rename", "os.remove", "os.rmdir") and next(changes) == {nth}:
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def four_versions(before):
    """Two models, each pushed twice, of which `prune --keep 1` removes some."""
    root = shutil.copytree(before[0].with_name("undisturbed"), before[0].with_name("four"))
    for number in (1, 2):
        serving.roll_back(f"{root}/workspace/serving", number)
    serving.release_hold(f"{root}/workspace/serving")
    return root


def killed_copies(source, tmp_path, *command, step):
    """Yields a copy for each kill, later and later, until the command ends before its kill."""
    for nth in itertools.count(1, step):
        root = shutil.copytree(source, tmp_path / str(nth))
        done = Started(*command, cwd=root, prelude=KILL_AT_CHANGE.format(nth=nth)).wait()
        if done.returncode != -signal.SIGKILL:
            assert (done.returncode, nth > 1) == (0, True), done.stderr
            return
        assert all(version.is_intact for version in serving.history(f"{root}/workspace/serving"))
        yield root


@only_with_all_faults
def test_a_killed_rollback(four_versions, tmp_path):
    first = serving.id_of(f"{four_versions}/workspace/serving/1")
    for root in killed_copies(four_versions, tmp_path, "rollback", "1", step=1):
        if serving.newest(folder := f"{root}/workspace/serving").number == 4:
            cropline("rollback", "1", cwd=root)
        held = serving.held(folder)
        assert (held.number, held.card.id, held.is_intact) == (5, first, True)


@only_with_all_faults
def test_a_killed_prune(four_versions, tmp_path):
    for root in killed_copies(four_versions, tmp_path, "prune", "--keep=1", step=11):
        cropline("prune", "--keep=1", cwd=root)
        found = cropline(*RUN, cwd=root).json
        assert found["stages"]["trainer"]["state"] == "cached"
        assert (found["model"], found["damaged"]) == (f"{root}/workspace/serving/4", None)


@only_with_all_faults
def test_prune_makes_room_on_a_full_disk(small_disk, four_versions, tmp_path):
    root = shutil.copytree(four_versions, tmp_path / "copy")
    prelude = FILL.format(left=0) + "fault()"
    done = cropline("prune", "--keep=1", "--json", cwd=root, prelude="import os" + prelude)
    assert shutil.disk_usage(root).free >= done.json["bytes"] / 2 > 0
