"""Nothing is chosen on the examples that the gate judges, and related examples stay together."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import ImageOps

from components.core.artifacts.summary import TrainingSummary
from components.core.artifacts.transformed import Shard, Transformed
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.embedder.executor import embed
from components.trainer import own_val
from components.trainer.executor import train
from components.trainer.fit import Running, Train, fit
from components.trainer.jobs import open_job
from components.trainer.loop.feed import ONE_WORKER
from tests.data_sets import FROZEN, QUICK, encoded, prepare, texture, write
from tests.record_sets import houses, ingested, write_records

pytestmark = pytest.mark.slow


def job_for(examples, workspace, *settings):
    recipe = load_recipe(examples, settings)
    return open_job(examples, recipe.training, recipe.running(), str(workspace))


def test_without_a_test_split_val_chooses_neither_the_epoch_nor_the_decisions(
    shape_examples, tmp_path, caplog
):
    caplog.set_level("INFO", "cropline")
    examples = shutil.copytree(shape_examples, tmp_path / "examples")
    hidden = (examples / "Split-val").rename(tmp_path / "hidden")
    write(tmp_path, {"checkpoints/0123456789abcdef/4-epochs/log.csv": ""})
    job = job_for(str(examples), tmp_path, *QUICK)
    loop = job.train()
    hidden.rename(examples / "Split-val")  # The export looks in it for copies of training images.
    card = job.publish(loop, f"{tmp_path}/model", f"{tmp_path}/run")
    assert loop.monitor.name == "val_accuracy"
    assert "val" not in card.decisions.fitted_on
    assert card.examples == Transformed.load(shape_examples).examples
    assert "Passing over the unfinished training" in caplog.text


def test_the_loops_own_val_is_fed_apart_from_its_train(tmp_path):
    records = [record | {"street": [f"s{n // 5}"]} for n, record in enumerate(houses(200))]
    write_records(tmp_path / "d/houses.tfrecord", records)
    settings = "outputs.price=regression", "data.exclude=[id]", "data.group=street"
    ingested(load_recipe(tmp_path / "d", settings), tmp_path)
    job = job_for(f"{tmp_path}/cut", tmp_path, *settings)

    def prices(batches):
        return sorted(price for _, y, w in batches for price in y.numpy()[w.numpy() > 0, 0])

    feed = job.feed()
    train, val = prices(feed.train(0, ONE_WORKER).take(feed.steps)), prices(feed.val(ONE_WORKER))
    stored = job.data.read_records(job.examples, "train")
    assert sorted(train + val) == pytest.approx(sorted(record["price"][0] for record in stored))
    streets = [set(job.describe(job.loop_data, split).group) for split in ("train", "val")]
    assert len(val) == 5 * len(streets[1]) > 0
    assert not streets[0] & streets[1]


@pytest.mark.parametrize(
    ("size", "least", "most"), [(3, 0, 0), (700, 90, 110), (70_000, 4900, 5000)]
)
def test_the_loops_own_val_is_a_small_part_and_never_takes_a_whole_class(size, least, most):
    labels = [f"rare {n}" if n < 20 else f"common {n % 2}" for n in range(size)]
    shards = {"train": [Shard(path="", examples=size, bytes=0)]}
    train = pd.DataFrame({"group": list(map(str, range(size))), "label": labels})
    data = own_val.divided(Transformed(digest="", source="", shards=shards), train)
    assert least <= data.examples.get("val", 0) <= most
    assert set(train.label[data.shards["train"][0].mask]) == set(labels)


def test_cross_validation_keeps_mirrored_copies_together(tmp_path):
    pictures = {f"{n % 3}/{n}": texture(n) for n in range(75)}
    pictures |= {f"{name}-m": ImageOps.mirror(picture) for name, picture in pictures.items()}
    photos = write(tmp_path / "photos", {f"{n}.jpg": encoded(p) for n, p in pictures.items()})
    settings = *FROZEN, "model.args.width=16", "model.mirror=true", "data.split.val=0"
    examples, recipe = prepare(photos, tmp_path, *settings), load_recipe(photos, settings)
    work, embeddings = str(tmp_path), f"{tmp_path}/embedded"
    running = recipe.resources, recipe.beam, Workers()
    chosen = recipe.embedding, recipe.training
    embed(f"{work}/source", examples, embeddings, *chosen, work, ".", *running)
    model, training = f"{work}/trainer/model/1", recipe.training
    train(examples, model, f"{work}/run", training, recipe.running(), work, embeddings)
    summary = TrainingSummary.load(f"{tmp_path}/run")
    # The labels are noise, so only a head that has seen an image's copy can do better than chance.
    assert summary.regularization["label"] >= 100
    assert summary.learning_curves["label"].scores[-1] < 0.5


def test_a_fresh_start_removes_only_the_files_that_a_training_wrote(tmp_path):
    def model():
        return keras.Model(inputs := keras.Input([2]), keras.layers.Dense(2)(inputs))

    data = tf.data.Dataset.from_tensors((np.eye(2, dtype="float32"), [0, 1]))
    own = ["notes.txt", "3-epochs/notes.txt", "2-epochs/upload.partial", "9-epochs/log.csv"]
    write(tmp_path, dict.fromkeys(own, "mine"))
    fit(model, data, checkpoints=str(tmp_path), train=Train(epochs=3, precision="auto"))
    again = Running(fresh=True)
    fitted = fit(model, data, checkpoints=str(tmp_path), train=Train(epochs=2), running=again)
    assert len(fitted.history) == 2
    assert [Path(tmp_path, name).read_text() for name in own] == ["mine"] * len(own)
    left = [path.name for path in (tmp_path / "3-epochs").rglob("*") if path.is_file()]
    assert left == ["notes.txt"]
