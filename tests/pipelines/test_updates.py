"""The quick ways through a run give what the long way does. Each test copies one workspace."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ml_metadata import MetadataStore
from PIL import Image

from components.core.artifacts.manifest import Manifest
from components.core.recipe import load_recipe
from components.core.registry import serving
from components.core.stage import sealing
from pipelines import history, local, runs, unchanged
from pipelines.pruning import prune
from pipelines.workspace import Workspace
from tests.command import cropline, sets
from tests.data_sets import COLOURS, FROZEN, shapes, write

pytestmark = pytest.mark.slow

BACKBONE = """
import keras

def build(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(8, 3, 2, activation="tanh")])
"""
MAIN = """
import atexit, pathlib, sys
from cropline.cli.main import main
atexit.register(lambda: pathlib.Path("imported.txt").write_text(" ".join(sys.modules)))
main()
"""
SETTINGS = ["image.size=32", "model.backbone=own.py:build", FROZEN[-1], "audit.max_vanished=0.5"]


def run(root, *settings, workspace="workspace", **options):
    recipe = load_recipe(root / "photos", [*SETTINGS, f"code_folder={root}", *settings])
    return local.run(recipe, Workspace(root / workspace), **options)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Two versions, of which the second has only a new head."""
    root = write(tmp_path_factory.mktemp("updates") / "root", {"own.py": BACKBONE})
    shapes(root / "photos")
    run(root)
    shapes(root / "photos", per_class=2, first=50)
    assert run(root).version.number == 2
    return root, shutil.copytree(root, root.with_name("kept"))


@pytest.fixture
def root(first):
    """It is put back in its place, since moved data is another recipe."""
    shutil.rmtree(first[0])
    return shutil.copytree(first[1], first[0])


class LongWayError(Exception):
    pass


@pytest.fixture
def short_way_only(monkeypatch):
    def refuse(*_):
        raise LongWayError

    monkeypatch.setattr(local, "_launch", refuse)


def lineage(result):
    """All that ML Metadata holds of a run, but for its own names and times."""
    store = MetadataStore(history.connection(result.workspace))
    own = store.get_context_by_type_and_name("pipeline_run", result.id)
    steps = [
        (
            execution.type_id,
            execution.last_known_state,
            [execution.custom_properties[key] for key in ("settings", "runtime")],
            {context.id for context in store.get_contexts_by_execution(execution.id)} - {own.id},
            sorted(
                (event.type, event.artifact_id, str(event.path))
                for event in store.get_events_by_execution_ids([execution.id])
            ),
        )
        for execution in sorted(store.get_executions_by_context(own.id), key=lambda e: e.id)
    ]
    artifacts = {artifact.id for artifact in store.get_artifacts_by_context(own.id)}
    return steps, artifacts, store.get_parent_contexts_by_context(own.id)


def told(result):
    found = result.as_json() | {"run": "", "status": result.exit_status}
    return found | {"stages": {name: (s.state, s.outputs) for name, s in result.stages.items()}}


def test_an_unchanged_run_returns_and_records_what_tfx_would(root, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(local, "_launch", None)
        run(root)
        short = run(root)
    monkeypatch.setattr(unchanged.Shortcut, "take", lambda *_: False)
    long = run(root)
    assert told(short) == told(long)
    assert lineage(short) == lineage(long)
    verdicts = [row["verdict"] for row in runs.listed(short.workspace)]
    assert verdicts == [*["unchanged"] * 3, "pushed", "pushed"]


def flip(root, pattern):
    """Damages a file in place, and leaves its size and time as they were."""
    path = max(root.glob(f"workspace/{pattern}"), key=lambda path: (len(str(path)), path))
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "a new photo": lambda root: shapes(root / "photos", per_class=1, first=90),
    "a removed photo": lambda root: (root / "photos/red/1.jpg").unlink(),
    "a touched photo": lambda root: (root / "photos/red/1.jpg").touch(),
    "an unused table": lambda root: write(root, {"photos/t.csv": "path,label\nred/1.jpg,blue\n"}),
    "no data": lambda root: shutil.rmtree(root / "photos/red"),
    "a correction": lambda root: write(
        root, {"workspace/corrections.csv": "path,label\nred/1.jpg,blue\n"}
    ),
    "the user's code": lambda root: write(root, {"own.py": BACKBONE.replace("8", "9")}),
    "lost code": lambda root: (root / "own.py").unlink(),
    "a damaged manifest": lambda root: flip(root, "pipeline/example_gen/*/*/manifest.parquet"),
    "damaged weights": lambda root: flip(root, "pipeline/trainer/model/*/*/variables/*data-00000*"),
    "a damaged report": lambda root: flip(root, "pipeline/evaluator/evaluation/*/report.html"),
    "a damaged version": lambda root: flip(root, "serving/2/saved_model.pb"),
    "a deleted version": lambda root: shutil.rmtree(root / "workspace/serving/1"),
    "deleted embeddings": lambda root: shutil.rmtree(root / "workspace/pipeline/embedder"),
    "a rollback": lambda root: serving.roll_back(f"{root}/workspace/serving"),
    "lost splits": lambda root: shutil.rmtree(root / "workspace/splits"),
    "lost metadata": lambda root: (root / "workspace/metadata.sqlite").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_takes_the_long_way(root, short_way_only, change):
    run(root)
    CHANGES[change](root)
    with pytest.raises(LongWayError):
        run(root)


def test_other_settings_options_or_releases_take_the_long_way(root, short_way_only, monkeypatch):
    for options in ({"accept": "why"}, {"fresh": True}, {"resume": True}, {"until": "trainer"}):
        with pytest.raises(LongWayError):
            run(root, **options)
    with pytest.raises(LongWayError):
        run(root, "gate.min.accuracy=0.5")
    prune(run(root).workspace)
    run(root)
    monkeypatch.setattr(unchanged, "_OWN_CODE", "that of another release")
    with pytest.raises(LongWayError):
        run(root)


def test_a_released_hold_takes_the_long_way(root, request):
    serving.roll_back(folder := f"{root}/workspace/serving")
    assert run(root).withheld
    request.getfixturevalue("short_way_only")
    assert run(root).withheld
    serving.release_hold(folder)
    with pytest.raises(LongWayError):
        run(root)


def command(root, *settings):
    return "run", "photos", *sets(*SETTINGS, f"code_folder={root}", *settings)


def cold(root, *settings):
    """Runs the command in a new process. Returns its status, its messages and its modules."""
    arguments = [sys.executable, "-c", MAIN, *command(root, *settings)]
    done = subprocess.run(arguments, cwd=root, capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines(), {*(root / "imported.txt").read_text().split()}


def test_an_unchanged_refusal_says_the_same_and_exits_3_without_tfx(root):
    cropline(*(strict := command(root, "gate.max.loss=0")), cwd=root, status=3)
    without_shortcut = "from pipelines.unchanged import Shortcut; Shortcut.take = lambda *_: False"
    long = cropline(*strict, cwd=root, status=3, prelude=without_shortcut)
    status, said, imported = cold(root, "gate.max.loss=0")
    assert (status, said) == (3, long.stderr.splitlines())
    assert "pipelines.unchanged" in imported
    assert imported.isdisjoint({"tfx", "apache_beam", "tensorflow", "keras", "scipy", "pandas"})


def test_an_update_imports_no_tensorflow_and_shares_the_weights_of_the_model_before(root):
    shapes(root / "photos", per_class=1, first=90)
    status, said, imported = cold(root)
    assert (status, "      Pushed as version 3." in said) == (0, True)
    assert "tfx" in imported
    assert imported.isdisjoint({"tensorflow", "keras", "IPython"})
    before, after = root.glob("workspace/pipeline/trainer/model/*/*/variables/*-00000-of-00002")
    assert before.samefile(after)


def test_weights_whose_damage_no_seal_shows_are_not_taken_over(root, monkeypatch, caplog):
    flip(root, "pipeline/trainer/model/*/*/variables/*-00000-of-00002")
    monkeypatch.setattr(sealing, "_DIGESTED_BYTES", 0)
    for artifact in root.glob("workspace/pipeline/trainer/model/*"):
        sealing.seal(str(artifact))
    model = Path(run(root, "model.regularization=5", until="trainer").output("trainer", "model"))
    assert "exported anew" in caplog.text
    assert [path.name[-14:] for path in model.glob("*/variables/*.data-*")] == ["00000-of-00001"]


def change_at_random(photos, step, chance):
    paths = chance.sample(sorted(photos.glob("*/*.jpg")), 12)
    shapes(photos, per_class=chance.randint(0, 3), first=100 + 10 * step)
    for path in paths[: chance.randint(0, 3)]:
        path.unlink()
    for path in paths[3 : chance.randint(3, 6)]:
        path.rename(path.with_stem(f"{path.stem}-renamed"))
    for path in paths[6 : chance.randint(7, 10)]:
        label = chance.choice([name for name in COLOURS if name != path.parent.name])
        path.rename(photos / label / f"{path.parent.name}-{path.name}")
    for path in paths[10 : chance.randint(10, 12)]:
        with Image.open(path) as photo:
            photo.crop((4, 3, *photo.size)).save(path.with_stem(f"{path.stem}-{step}"), quality=95)


def from_nothing(root):
    """Makes a workspace with only the other's splits, models and first statistics."""
    shutil.rmtree(root / "full", ignore_errors=True)
    Workspace(root / "full").prepare()
    for name in ("splits", "serving"):
        shutil.copytree(root / "workspace" / name, root / "full" / name)
    for path in root.glob("workspace/embeddings/*.json"):
        write(root / "full/embeddings", {path.name: path.read_bytes()})


def outcome(result):
    columns = ["path", "digest", "label", "split", "status"]
    examples = Manifest.load(result.output("example_gen", "examples")).table.select(columns)
    return {
        "examples": examples.to_pylist(),
        "findings": result.audit.findings + result.label_audit.findings,
        "queue": [(own.path, own.kind, own.suggested) for own in result.label_audit.queue],
        "checks": [(check.passed, check.statement) for check in result.evaluation.checks],
        "version": result.version and result.version.number,
    }


def answers(result):
    return pd.read_parquet(Path(result.report).with_name("predictions.parquet")).sort_values("path")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_each_update_gives_what_a_full_run_from_the_same_splits_does(root, seed):
    chance = random.Random(seed)
    for step in range(2 if seed == 0 else 5):
        change_at_random(root / "photos", step, chance)
        from_nothing(root)
        quick, full = run(root), run(root, workspace="full")
        assert quick.embedded < full.embedded
        assert outcome(quick) == outcome(full)
        ours, theirs = answers(quick), answers(full)
        assert list(ours.predicted) == list(theirs.predicted)
        assert np.stack(ours.probabilities) == pytest.approx(
            np.stack(theirs.probabilities), abs=1e-4
        )
