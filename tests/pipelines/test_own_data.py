"""Whole runs on data as people have it."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import cropline
from tests.data_sets import QUICK, QUICK_STAGES, encoded, texture, write
from tests.record_sets import houses

pytestmark = pytest.mark.slow


def test_a_zip_of_12_bit_images_gives_a_model_that_reads_them_as_training_did(tmp_path, own_cache):
    def levels(n):
        return np.asarray(texture(n).convert("L"), float) / 2 + 120 * (n % 2)

    def deep(n):
        return encoded(Image.fromarray(np.rint(levels(n) / 255 * 4095).astype(np.uint16)), "PNG")

    write(tmp_path / "set", {f"scans/{('dim', 'lit')[n % 2]}/{n}.png": deep(n) for n in range(40)})
    archive = shutil.make_archive(f"{tmp_path}/set", "zip", tmp_path / "set")
    result = cropline.run(
        cropline.load_recipe(archive, QUICK), tmp_path / "workspace", accept="a test"
    )
    shallow = encoded(Image.fromarray(np.rint(levels(1)).astype(np.uint8)), "PNG")
    serve = tf.saved_model.load(result.model).signatures["serving_default"]
    served = serve(image_bytes=tf.constant([deep(1), shallow, deep(0)]))["probabilities"].numpy()
    assert served[0] == pytest.approx(served[1], abs=0.01)
    assert served[0, 1] > served[2, 1] + 0.1
    [predicted] = cropline.predict(tmp_path / "set/scans/lit/1.png", tmp_path / "workspace")
    assert predicted["score"] == pytest.approx(served[0].max(), abs=1e-4)


def test_a_regression_on_a_plain_table_needs_no_embedder_and_no_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    rows = (f"{house['area/m2']:.1f},{house['town']},{house['price']:.0f}" for house in houses(400))
    tables = {"houses.csv": "\n".join(["area,town,price", *rows]), "new.csv": "town,area\nEly,100"}
    settings = "outputs.price=regression", "train.epochs=15", "train.learning_rate=0.01"
    recipe = cropline.load_recipe(write(tmp_path, tables) / "houses.csv", settings)
    result = cropline.run(recipe, tmp_path / "workspace")
    assert (result.blessed, tuple(result.stages)) == (True, QUICK_STAGES)
    [predicted] = cropline.predict(tmp_path / "new.csv", tmp_path / "workspace")
    assert predicted["value"] == pytest.approx(290_000, rel=0.1)
