"""Trainings in processes of their own: killed, on two devices, and on two workers."""

import csv
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from components.core.artifacts.card import ModelCard
from components.core.recipe import load_recipe
from pipelines import local
from pipelines.workspace import Workspace
from tests.cluster.servers import free_port
from tests.command import Started, cropline, sets
from tests.data_sets import TINY

pytestmark = pytest.mark.slow

FAULTS = Path(__file__).with_name("faults.py")
COMMON = [*TINY, "train.epochs=4", f"train.callbacks=[{FAULTS}:Fault]", "checkpoints.minutes=0"]
STEADY = [
    *COMMON,
    f"model={{backbone: '{FAULTS}:plain'}}",
    "augment=none",
    "train.optimizer={name: sgd, args: {momentum: 0.9}}",
    "train.learning_rate=0.1",
    "train.clip_norm=0.5",
    "train.ema=0.5",
]


def log_of(workspace):
    with next(Path(workspace).glob("checkpoints/*/*/log.csv")).open() as file:
        return list(csv.DictReader(file))


def figures(workspace):
    names = ("epoch", "loss", "accuracy", "val_loss", "val_accuracy", "val_balanced_accuracy")
    return np.array([[float(row[name]) for name in names] for row in log_of(workspace)])


def best_weights(workspace):
    with np.load(max(Path(workspace).glob("checkpoints/*/*/*.npz"))) as found:
        return np.concatenate([found[name].ravel() for name in found if name.startswith("best")])


@pytest.mark.long
def test_a_run_killed_again_and_again_ends_with_the_weights_of_an_unbroken_one(
    shape_photos, tmp_path
):
    arguments = [
        "run",
        shape_photos,
        *sets(*COMMON, "train.learning_rate=0.02", "model.dropout=0.3", "augment=cutmix_mixup"),
    ]
    unbroken = cropline(*arguments, "--workspace", "unbroken", "--json", cwd=tmp_path).json
    for fault in ("mid-epoch", "between checkpoint and log", "during export"):
        done = cropline(*arguments, cwd=tmp_path, status=-signal.SIGKILL, FAULT=fault)
        assert fault == "mid-epoch" or "Resuming in epoch" in done.stderr
        assert not (tmp_path / "workspace/serving").exists()
    broken = cropline(*arguments, "--json", cwd=tmp_path).json
    assert ModelCard.load(broken["model"]).id == ModelCard.load(unbroken["model"]).id
    assert (best_weights(tmp_path / "workspace") == best_weights(tmp_path / "unbroken")).all()
    assert figures(tmp_path / "workspace").tolist() == figures(tmp_path / "unbroken").tolist()
    assert [row["epoch"] for row in log_of(tmp_path / "workspace")] == ["1", "2", "3", "4"]


@pytest.fixture(scope="module")
def one_device(shape_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    result = local.run(load_recipe(shape_photos, STEADY), Workspace(folder), until="trainer")
    # So that the last batch of both is padded.
    assert all(size % 8 for size in result.transformed.examples.values())
    return folder


@pytest.fixture
def untrained(one_device, tmp_path):
    ignored = shutil.ignore_patterns("checkpoints", "trainer")
    return shutil.copytree(one_device, tmp_path / "workspace", ignore=ignored)


def assert_trained_alike(workspace, reference):
    np.testing.assert_allclose(best_weights(workspace), best_weights(reference), atol=1e-5)
    np.testing.assert_allclose(figures(workspace), figures(reference), atol=1e-5)


TWO_DEVICES = """
import tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""


def on_two_devices(*arguments, cwd):
    done = cropline(*arguments, cwd=cwd, prelude=TWO_DEVICES)
    assert "on 2 x CPU" in done.stderr
    return done


def test_two_logical_devices_end_with_the_weights_of_one(shape_photos, one_device, untrained):
    on_two_devices("run", shape_photos, *sets(*STEADY), cwd=untrained.parent)
    assert_trained_alike(untrained, one_device)


@pytest.mark.long
def test_two_devices_take_batch_normalisation_dropout_accumulation_and_float16(
    shape_photos, untrained
):
    settings = [
        "model.dropout=0.1",
        "model.head_epochs=1",
        "train.accumulate=2",
        "train.steps_per_execution=2",
    ]
    settings += [
        "train.precision=mixed_float16",
        "train.learning_rate=0.05",
        "train.epochs=8",
        "train.ema=0.3",
    ]
    done = on_two_devices(
        "run", shape_photos, *sets(*COMMON, *settings), "--json", cwd=untrained.parent
    )
    assert json.loads(done.stdout)["metrics"]["accuracy"] > 0.8


def two_workers(data, workspace, second_fault=""):
    """Their exit statuses, and what the chief said."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    workers = [
        Started(
            *("train", data, *sets(*STEADY)),
            cwd=workspace.parent,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            FAULT=fault,
        )
        for index, fault in enumerate(("", second_fault))
    ]
    return [worker.wait().returncode for worker in workers], workers[0].stderr


def test_two_workers_survive_a_kill_and_end_with_the_weights_of_one(
    shape_photos, one_device, untrained, caplog
):
    statuses, chief = two_workers(shape_photos, untrained, "mid-epoch")
    assert statuses == [1, -signal.SIGKILL]
    assert "Another worker has stopped" in chief

    statuses, chief = two_workers(shape_photos, untrained, "sigterm")
    assert "Resuming in epoch 2, after step 3" in chief
    assert statuses == [143, 143]

    statuses, chief = two_workers(shape_photos, untrained)
    assert "Resuming in epoch 3, after step 4" in chief
    assert statuses == [0, 0]
    assert_trained_alike(untrained, one_device)

    caplog.set_level("INFO", "cropline")
    assert local.run(load_recipe(shape_photos, STEADY), Workspace(untrained)).evaluation.blessed
    assert "This training had finished" in caplog.text
