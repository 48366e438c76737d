"""Whole runs in this process, which share two workspaces that the tests copy."""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import components
import cropline as api
from components.core.artifacts.card import ModelCard
from components.core.errors import CroplineError, InputError
from components.core.recipe import load_recipe
from components.core.registry import serving
from components.core.report import charts
from components.trainer.loop.interruption import TrainingInterruptedError
from cropline import recipes
from pipelines import local
from pipelines.lock import locked
from pipelines.pruning import prune
from pipelines.workspace import Workspace
from tests.command import cropline, installed, sets
from tests.data_sets import FROZEN, QUICK, QUICK_STAGES, TINY, photos, shapes, voc_xml, write

pytestmark = pytest.mark.slow

COUNTER = """
from tfx.types.standard_artifacts import Examples, ExampleStatistics

from components.core.stage.component import StageComponent
from components.core.storage import files

def count_files(examples: str, count: str) -> None:
    files.write_json(f"{count}/files.json", len(files.walk(examples)))

class Counter(StageComponent):
    INPUTS, OUTPUTS = {"examples": Examples}, {"count": ExampleStatistics}

def node(run, channels):
    return Counter(count_files, inputs={"examples": channels["examples"]}, settings={}, runtime={})
"""


# With a frozen backbone, each of these gives another model in a fifth of a training's time.
SECOND, THIRD = "model.regularization=1", "model.regularization=2"


def run(root, *settings, model=QUICK, **options):
    return local.run(
        load_recipe(root / "photos", [*model, *settings]), Workspace(root / "work"), **options
    )


solve = partial(run, model=FROZEN)


def ran(result):
    return tuple(name for name, stage in result.stages.items() if stage.state == "ran")


def versions(root):
    return sorted(path.name for path in (root / "work/serving").iterdir())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    shapes(root / "photos")
    return root, run(root)


@pytest.fixture
def root(first, tmp_path):
    """A copy of the data and the workspace, so every test also shows that both can be moved."""
    return shutil.copytree(first[0], tmp_path / "copy")


@pytest.fixture(scope="module")
def first_solved(tmp_path_factory):
    root = tmp_path_factory.mktemp("solved")
    shapes(root / "photos")
    solve(root)
    return root


@pytest.fixture
def solved(first_solved, tmp_path):
    """The same as `root`, with a frozen backbone."""
    return shutil.copytree(first_solved, tmp_path / "copy")


def test_a_first_run_pushes_a_model_and_writes_a_report(first):
    root, result = first
    found = result.as_json()
    assert ran(result) == QUICK_STAGES
    assert (found["classes"], sum(found["examples"].values())) == (["blue", "green", "red"], 75)
    assert (found["blessed"], found["metrics"]["accuracy"]) == (True, 1)
    assert found["model"] == str(root / "work/serving/1")
    assert "<h1>In service as version 1</h1>" in Path(found["report"]).read_text()


def test_a_second_run_does_nothing_whatever_its_resources(root):
    result = run(
        root,
        "beam.workers=1",
        "resources.prefetch=1",
        "tracking.histograms=true",
        "kubeflow.gpus=8",
    )
    assert (ran(result), versions(root)) == ((), ["1"])
    assert result.as_json()["model"] == str(root / "work/serving/1")


def test_a_new_learning_rate_runs_the_trainer_and_going_back_serves_the_first_model_again(root):
    other = run(root, "train.learning_rate=0.03", accept="it may score lower")
    assert ran(other) == ("trainer", "evaluator", "pusher")
    assert ran(run(root)) == ("evaluator", "pusher")
    assert ran(run(root)) == ()
    a, b, back = (
        ModelCard.load(str(root / "work/serving" / version)).id for version in versions(root)
    )
    assert a == back != b


def test_a_file_moved_to_another_class_runs_example_gen_and_keeps_its_split(root):
    from components.core.artifacts.manifest import Manifest

    def splits(result):
        rows = Manifest.load(result.output("example_gen", "examples")).rows(
            "used", ["digest", "split"]
        )
        return {row["digest"]: row["split"] for row in rows}

    before = splits(run(root, until="example_gen"))
    (root / "photos/red/0.jpg").rename(root / "photos/blue/moved.jpg")
    result = run(root, "data.split.val=0.5", until="transform")
    assert ran(result) == QUICK_STAGES[:3]
    assert sum(result.audit.class_counts["blue"].values()) == 26
    assert splits(result) == before


def test_a_new_gate_or_audit_limit_trains_nothing_and_a_refused_model_is_not_pushed(root):
    assert ran(run(root, "audit.max_leaks=0")) == ("validator", "evaluator", "pusher")
    shutil.rmtree(root / "work/serving/1")
    refused = run(root, "gate.max.loss=0")
    assert ran(refused) == ("evaluator", "pusher")
    assert (refused.as_json()["blessed"], versions(root)) == (False, [])
    assert (ran(run(root)), versions(root)) == (("pusher",), ["1"])


def test_a_chart_that_fails_does_not_fail_the_gate(root, monkeypatch, caplog):
    monkeypatch.setattr(charts, "calibration", lambda rows: 1 / 0)
    result = run(root, "gate.min.accuracy=0.5")
    assert (ran(result), result.blessed) == (("evaluator", "pusher"), True)
    assert "The report can't be drawn: ZeroDivisionError" in caplog.text
    assert "ZeroDivisionError" in Path(result.report).read_text()


def test_a_new_stage_needs_only_its_folder_and_its_row(root, tmp_path):
    source = tmp_path / "source"
    for package in ("components", "pipelines"):
        shutil.copytree(Path(components.__file__).parents[1] / package, source / package)
    table = source / "components/core/stages.py"
    table.write_text(
        table.read_text().replace(
            '    Stage("transform"),', '    Stage("transform"),\n    Stage("counter"),'
        )
    )
    write(source / "components/counter", {"__init__.py": "", "component.py": COUNTER})
    settings = sets(*QUICK, "kubeflow={image: x, stages: {counter: {cpu: 3}}}")
    options = {"cwd": root, "PYTHONPATH": str(source)}
    done = installed("run", "photos", *settings, "--workspace", "work", "--json", **options)
    assert "[4/" in done.stderr.partition("] counter")[0][-6:]
    assert [n for n, stage in done.json["stages"].items() if stage["state"] == "ran"] == ["counter"]
    assert (
        "counter" in installed("runs", "--workspace", "work", "--json", **options).json[0]["stages"]
    )
    installed("compile", "photos", *settings, **options)
    assert "exec-counter" in (root / "pipeline.yaml").read_text()


def test_a_damaged_artifact_is_made_again_and_the_model_is_not_trained_or_pushed_twice(
    root, caplog
):
    next((root / "work/pipeline/transform").rglob("*.tfrecord")).write_bytes(b"")
    caplog.set_level("INFO", "cropline")
    assert ran(run(root)) == QUICK_STAGES[2:]
    assert "damaged or gone" in caplog.text
    assert "This training had finished" in caplog.text
    assert versions(root) == ["1"]


def test_no_path_is_read_as_a_pattern(root):
    root = root.rename(root.with_name("Photos [2024] *?%s#\\"))
    assert ran(run(root, "gate.min.accuracy=0.5")) == ("evaluator", "pusher")
    copy = shutil.copytree(root / "work/serving/1", root / os.fsdecode(b"caf\xe9"))
    assert api.predict(root / "photos/red/1.jpg", model=copy)[0]["label"] == "red"


def test_a_path_that_is_not_utf8_is_refused_before_any_work(root):
    odd = root / os.fsdecode(b"caf\xe9")
    problem = r" \S*caf\\xe9\S* has bytes that aren't UTF-8"
    with pytest.raises(InputError, match="^--workspace" + problem):
        api.run(load_recipe(root / "photos", QUICK), odd)
    with pytest.raises(InputError, match="^-o" + problem):
        api.export(odd, root / "work")
    assert not odd.exists()
    (root / "photos").rename(odd)
    (odd / "recipe.yaml").write_text("data: {path: .}")
    with pytest.raises(InputError, match=r"^data\.path" + problem):
        api.run(load_recipe(odd / "recipe.yaml", QUICK), root / "new")
    assert not (root / "new").exists()


def push_a_twin(root):
    """Publishes version 1 again under another id, which saves a training."""
    twin = str(shutil.copytree(root / "work/serving/1", root / "twin"))
    ModelCard.load(twin).model_copy(update={"id": "twin"}).save(twin)
    serving.publish(twin, f"{root}/work/serving")


def test_each_command_tells_of_a_damaged_model_and_its_advice_mends_it(root):
    push_a_twin(root)
    serving.roll_back(f"{root}/work/serving", 1)
    serving.roll_back(f"{root}/work/serving", 2)
    os.truncate(root / "work/serving/4/variables/variables.data-00000-of-00001", 100)
    for status, *command in [
        (1, "run", "photos", *sets(*QUICK)),
        (2, "predict", "photos/red/1.jpg"),
        (2, "evaluate", "photos"),
        (2, "export"),
        (0, "runs"),
        (0, "prune", "--keep=1"),
    ]:
        said = cropline(*command, "--workspace=work", cwd=root, status=status).stderr
        assert "serving/4 is damaged. `cropline rollback 2` puts a whole version" in said
        assert "stays in service" not in said
    assert not cropline("rollback", "2", "--workspace=work", cwd=root).stderr
    assert serving.id_of(f"{root}/work/serving/5") == "twin"


@pytest.mark.parametrize("name", ["variables/variables.index", "assets.extra/cropline.json"])
def test_a_damaged_export_is_named(root, name):
    (model := root / "work/serving/1").joinpath("contents.json").unlink()
    os.truncate(model / name, 100)
    with pytest.raises(CroplineError, match=r"serving/1 .* damaged"):
        api.evaluate(root / "photos", root / "none", model=model, report=root / "report.html")


def test_a_damaged_metadata_store_is_named_and_can_be_deleted(root, caplog):
    store = root / "work/metadata.sqlite"
    os.truncate(store, store.stat().st_size // 2)
    with pytest.raises(CroplineError, match=r"work/metadata\.sqlite is damaged\. .* delete it"):
        run(root)
    store.unlink()
    assert ran(run(root, until="transform")) == QUICK_STAGES[:3]
    assert "metadata.sqlite is gone" in caplog.text


def test_deleted_splits_are_told_and_a_new_split_version_is_not(root, caplog):
    run(root, "data.split_version=2", until="example_gen")
    assert "is gone" not in caplog.text
    shutil.rmtree(root / "work/splits")
    run(root, "data.split_version=2", until="example_gen")
    assert "work/splits/2.parquet is gone" in caplog.text


def test_a_file_that_changed_and_kept_its_size_and_time_is_read_again(root, caplog):
    photo = root / "photos/red/1.jpg"
    before, content = photo.stat(), bytearray(photo.read_bytes())
    content[15] ^= 2  # Its pixel density.
    photo.write_bytes(content)
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    for shard in root.glob("work/pipeline/example_gen/**/*.tfrecord"):
        shard.unlink()
    examples = Path(run(root, until="example_gen").output("example_gen", "examples"))
    assert any(content in shard.read_bytes() for shard in examples.rglob("*.tfrecord"))
    assert "kept its size and time" in caplog.text


def test_data_past_a_limit_stops_the_run_with_a_report(root):
    write(root / "photos", {f"red/bad{n}.jpg": b"" for n in range(4)})
    with pytest.raises(
        InputError, match=r"4 of 79 files .* past audit.max_quarantined \(5.0%\)"
    ) as raised:
        run(root)
    assert "red/bad3.jpg: is empty" in Path(str(raised.value).rpartition("Report: ")[2]).read_text()


def test_accept_pushes_a_refused_model_once_and_records_why(solved):
    strict = "gate.max.loss=0"
    assert solve(solved, strict, SECOND).exit_status == 3
    accepted = solve(solved, strict, SECOND, accept="the demo is today")
    assert (ran(accepted), accepted.blessed, accepted.exit_status) == (("pusher",), False, 0)
    assert (solve(solved, strict, SECOND).accepted, versions(solved)) == (
        "the demo is today",
        ["1", "2"],
    )
    assert (solve(solved, strict, THIRD).exit_status, versions(solved)) == (3, ["1", "2"])


def test_an_accepted_model_whose_version_is_deleted_is_compared_again(root):
    push_a_twin(root)
    serving.publish(f"{root}/work/serving/1", f"{root}/work/serving", serving.Release(accepted="x"))
    assert not run(root).evaluation.comparisons  # It is in service.
    shutil.rmtree(root / "work/serving/3")
    assert run(root, until="evaluator").evaluation.comparisons


def test_the_same_reason_takes_the_data_and_then_the_model(solved):
    shutil.rmtree(solved / "photos/red")
    statuses = [solve(solved, "gate.max.loss=0", accept="no red").exit_status for _ in range(2)]
    assert (statuses, versions(solved)) == ([3, 0], ["1", "2"])


def test_a_model_that_a_rollback_passed_over_can_be_pushed_again(solved):
    second = solve(solved, SECOND).version.card.id
    solve(solved, THIRD)
    serving.roll_back(f"{solved}/work/serving", 1)
    serving.release_hold(f"{solved}/work/serving")
    version = solve(solved, SECOND).version
    assert (version.number, version.card.id) == (5, second)


def test_a_damaged_model_in_service_is_replaced_only_by_itself(solved):
    (solved / "work/serving/1/saved_model.pb").write_bytes(b"")
    assert "is damaged" in solve(solved, SECOND).evaluation.refusals[0]
    assert solve(solved).version.number == 2


def test_a_single_class_is_named_where_the_whole_network_would_train(tmp_path):
    photos(tmp_path / "photos", "flowers/1.jpg", "flowers/2.jpg")
    with pytest.raises(InputError, match=r"only one class, flowers\. .* a frozen backbone"):
        run(tmp_path)


def test_a_lone_folder_of_images_stops_at_the_validator(tmp_path):
    photos(tmp_path / "photos", "images/1.jpg", "images/2.jpg")
    with pytest.raises(
        InputError, match=r"only one class, images\. It is named as a folder of all"
    ):
        run(tmp_path)
    assert not (tmp_path / "work/pipeline/transform").exists()


def test_resume_finishes_an_interrupted_run_on_its_own_data(root):
    stop = "import os, keras\nclass Once(keras.callbacks.Callback):\n"
    stop += "    def on_epoch_begin(self, epoch, logs):\n"
    stop += "        if epoch == 1 and not os.path.exists('sent'):\n"
    stop += "            open('sent', 'w').close()\n            os.kill(os.getpid(), 15)\n"
    setting = f"train.callbacks=[{write(root, {'stop.py': stop})}/stop.py:Once]"
    with pytest.raises(TrainingInterruptedError):
        run(root, setting)
    shapes(root / "photos", per_class=2, first=100)
    run(root, until="transform")
    prune(Workspace(root / "work"), keep=1)
    resumed = run(root, setting, resume=True)
    assert (ran(resumed), sum(resumed.transformed.examples.values())) == (QUICK_STAGES[3:], 75)
    assert (
        sum(run(root, setting, resume=True, until="transform").transformed.examples.values()) == 81
    )


def test_fresh_trains_again_to_the_same_model(root, caplog):
    caplog.set_level("INFO", "cropline")
    assert ran(run(root, fresh=True)) == QUICK_STAGES[3:]
    assert "Epoch 1/3" in caplog.text
    assert versions(root) == ["1"]


def test_a_second_run_at_the_same_time_is_refused(root):
    message = rf"in use by `cropline prune`, process {os.getpid()} on "
    with locked(Workspace(root / "work"), "prune"), pytest.raises(CroplineError, match=message):
        run(root)


@pytest.mark.parametrize("name", sorted({*recipes.names()} - {"delay"}))
def test_a_ready_recipe_runs_on_tiny_data(name, tmp_path, monkeypatch):
    """With a small network in place of ResNet-50, which takes minutes in float16 on a CPU."""
    monkeypatch.chdir(tmp_path)
    opening = Path(recipes.path_of(name)).read_text()
    assert opening.startswith(f"# cropline run recipe:{name} ")
    assert "easured" in opening.partition("\ndata:")[0]
    data, settings = Path(recipes.load(f"recipe:{name}", []).data.path), ["train.epochs=2", *TINY]
    for n in range(24):
        label, split = f"n0{n % 2}", "train" if n < 20 else "val"
        if name == "pets":
            photos(data, f"images/{label}_{n}.jpg")
        else:
            stem = f"CLS-LOC/{split}/{label}/{n}" if split == "train" else f"CLS-LOC/val/{n}"
            write(
                data,
                {
                    f"ILSVRC/Data/{stem}.JPEG": None,
                    f"ILSVRC/Annotations/{stem}.xml": voc_xml((label, 5, 5, 50, 40)),
                },
            )
            settings.append("data.holdout=4")
    result = local.run(recipes.load(f"recipe:{name}", settings), Workspace("work"))
    assert ran(result) == QUICK_STAGES
    assert result.transformed.cuts_boxes == (name == "ilsvrc_boxes")
    assert result.evaluation.split == ("val" if name == "pets" else "test")
    assert result.evaluation.metrics["loss"] > 0
