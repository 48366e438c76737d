"""Each way into cropline, in a process of its own on a machine of three simulated GPUs."""

import json
import os
import shutil
import sys

import pytest

from tests.command import Started, cropline, sets
from tests.data_sets import FROZEN, QUICK, write
from tests.gpu import machines, simulated

pytestmark = pytest.mark.slow

STARTED = 77  # The exit status of a process that was ended as TensorFlow started.


def prelude(call):
    return f"import {__name__} as test; test.{call}"


def _note(key, value):
    with open(os.environ["NOTES"], "a") as file:
        print(json.dumps([key, value]), file=file)


def end_at_the_start(code=None):
    """TensorFlow can't change its GPUs once it has started, so nothing later matters."""
    simulated.install(3, lambda gpus: (_note("start", gpus), os._exit(STARTED)))
    if code:
        exec(code, {})
        sys.exit("TensorFlow never started.")


def watch_beam():
    """Notes the GPUs that each of Beam's worker processes would inherit."""
    from components.core.stage.beam_workers import BeamWorkers

    def results(workers, title, *arguments, real=BeamWorkers.results):
        _note(title, os.environ.get("CUDA_VISIBLE_DEVICES"))
        return real(workers, title, *arguments)

    BeamWorkers.results = results
    simulated.install(3, lambda gpus: _note("start", gpus))


def notes(path):
    return dict(map(json.loads, path.read_text().splitlines()))


@pytest.fixture(scope="module")
def whole_run(shape_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = sets(*FROZEN, "resources.gpus=2")
    options = {"prelude": prelude("watch_beam()"), "NOTES": str(folder / "notes")}
    done = cropline("run", shape_photos, *settings, cwd=folder, **options)
    (folder / "photos").symlink_to(shape_photos)
    write(folder, {"one.yaml": "{data: {path: photos}, resources: {gpus: 1}}"})
    return folder, done.stderr


def test_a_run_keeps_to_its_gpus_and_so_do_beams_workers(whole_run):
    folder, said = whole_run
    seen = notes(folder / "notes")
    assert seen.pop("start") == 2
    assert "in float32 on 2 GPUs" in said
    assert (seen["Embedding"], seen["Embedding for the gate"]) == ("0,1", "0,1")
    assert set(seen.values()) == {"", "0,1"}, seen


@pytest.fixture
def gpus_taken(whole_run, tmp_path):
    def run(*arguments, code=None):
        (tmp_path / "notes").write_text("")
        options = {"prelude": prelude(f"end_at_the_start({code!r})"), "NOTES": f"{tmp_path}/notes"}
        done = Started(*arguments, cwd=whole_run[0], **options).wait()
        assert done.returncode == STARTED, done.stderr
        return notes(tmp_path / "notes")["start"]

    return run


def limit(gpus):
    return sets(*QUICK, f"resources.gpus={gpus}")


@pytest.mark.parametrize(
    ("arguments", "gpus"),
    [
        (["train", "photos", *sets(*QUICK)], 3),
        (["train", "photos", *limit(1)], 1),
        (["bench", "photos", *limit(0)], 0),
        (["review", "photos", *sets(*FROZEN, "seed=1", "resources.gpus=1"), "--json"], 1),
        (["doctor", "photos", *limit(2)], 2),
        (["predict", "photos"], 3),
        (["predict", "photos", "--recipe", "one.yaml"], 1),
        (["serve", "--port", "0", "--recipe", "one.yaml"], 1),
        (["evaluate", "one.yaml"], 1),
        (["export", "-o", "model.onnx"], 0),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_a_command_takes_only_its_gpus(gpus_taken, arguments, gpus):
    assert gpus_taken(*arguments) == gpus


PYTHON = f"""
import cropline
from components.trainer.fit import Running, fit
from pipelines.batches import numpy_batches
recipe = cropline.load_recipe("one.yaml", {QUICK})
"""


@pytest.mark.parametrize(
    "call",
    [
        "cropline.run(recipe)",
        "cropline.load(recipe=recipe)",
        "cropline.predict('photos', recipe=recipe)",
        "cropline.evaluate(recipe)",
        "next(numpy_batches('workspace', [4], gpus=1))",
        "fit(None, None, checkpoints='', running=Running(resources=recipe.resources))",
    ],
)
def test_a_function_takes_only_its_gpus(gpus_taken, call):
    assert gpus_taken(code=PYTHON + call) == 1


WITHOUT_THE_LAUNCHER = """
from unittest import mock
import cropline
mock.patch("pipelines.launcher.gpu_setup").start()
cropline.run(cropline.load_recipe("one.yaml", {settings}), {workspace!r})
"""


@pytest.mark.parametrize(("stage", "seed"), [("embedder", 1), ("evaluator", 42)])
def test_a_component_keeps_to_its_gpus_in_any_pipeline(
    gpus_taken, whole_run, tmp_path, stage, seed
):
    workspace = shutil.copytree(whole_run[0] / "workspace", tmp_path / "copy")
    shutil.rmtree(workspace / "pipeline" / stage)
    settings = [*FROZEN, f"seed={seed}"]
    code = WITHOUT_THE_LAUNCHER.format(settings=settings, workspace=str(workspace))
    assert gpus_taken(code=code) == 1


@pytest.fixture(scope="module")
def saved_dataset(tmp_path_factory):
    import tensorflow as tf

    folder = tmp_path_factory.mktemp("saved") / "data"
    rows = tf.data.Dataset.range(40).map(lambda n: ({"x": tf.cast(n, tf.float32)}, n % 2))
    rows.save(str(folder))
    return folder


def test_a_tf_dataset_source_does_not_start_tensorflow_on_the_gpus(
    gpus_taken, saved_dataset, tmp_path
):
    settings = sets("outputs.label=classification", "resources.gpus=0")
    assert gpus_taken("run", saved_dataset, *settings, "--workspace", tmp_path / "new") == 0
    assert gpus_taken("inspect", saved_dataset, *settings[:2]) == 0


def test_a_run_on_a_machine_whose_gpu_is_not_used_says_why_once(shape_photos, tmp_path):
    path = machines.nvidia_smi(tmp_path, "Tesla T4, 470.256.02")
    run = "run", shape_photos, "--until", "example_gen"
    options = {"cwd": tmp_path, "PATH": path, "prelude": prelude("simulated.install(0)")}
    warning = "Running on the CPU. This machine has 1 GPU (Tesla T4), but the driver, 470.256.02,"
    assert cropline(*run, **options).stderr.count(warning) == 1
    assert "GPU" not in cropline(*run, *sets("resources.gpus=0"), **options).stderr
