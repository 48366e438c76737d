import shutil

import numpy as np
import pytest

from components.core.artifacts import embeddings, fast_engine
from components.core.models import conversion
from components.core.recipe import load_recipe
from components.core.stage.workers import Workers
from components.core.storage import files
from components.embedder import embedding
from components.embedder.embedding import EmbeddingPass
from tests.data_sets import FROZEN, prepare, shapes, voc_xml, write

NETWORKS = """
import os, random
import keras
import tensorflow as tf

def wide(shape):
    layers = [keras.layers.AveragePooling2D(4), keras.layers.Flatten(), keras.layers.Dense(32)]
    return keras.Sequential([keras.Input(shape), *layers])

def spiky(shape):
    # One huge input, which nothing reads, leaves int8 no levels for the others.
    model = wide(shape)
    spike = keras.layers.Lambda(lambda x: tf.concat([x[:, :1] * 0 + 1e5, x[:, 1:]], 1))
    model.layers[-1].kernel.assign(model.layers[-1].kernel * tf.sign(tf.range(192.0))[:, None])
    return keras.Sequential([keras.Input(shape), *model.layers[:2], spike, model.layers[2]])

def disturbed(shape):
    random.randbytes(int(os.environ["DRAWN"]))
    return wide(shape)

def unconvertible(shape):
    return keras.Sequential([wide(shape), keras.layers.Lambda(tf.math.bessel_i0e)])
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def embed(tmp_path):
    """Runs the stages up to the Embedder. Gives the number that are new, the index and all."""

    def run(photos, *settings, workspace="workspace", keeps_patches=False):
        settings = [*FROZEN, *settings]
        work = tmp_path / "work"
        shutil.rmtree(work, ignore_errors=True)
        cut, recipe = prepare(photos, work, *settings), load_recipe(photos, settings)
        step = EmbeddingPass(
            f"{work}/source",
            cut,
            recipe.embedding,
            files.join(str(tmp_path), workspace),
            str(tmp_path),
            keeps_patches=keeps_patches,
        )
        step.compute(Workers(), recipe.resources)
        new = step.save(f"{work}/embedded")
        index = embeddings.read_index(f"{work}/embedded")
        return new, index, embeddings.read_vectors(f"{work}/embedded", index)

    return run


def precisions(index):
    return {
        split: {name.partition("-")[0] for name in own.shard}
        for split, own in index.groupby("split")
    }


def test_only_new_content_is_embedded_whatever_the_labels_and_the_head(embed, tmp_path):
    root = shapes(tmp_path / "photos", per_class=10)
    new, index, vectors = embed(root)
    assert (new, precisions(index)) == (30, {"train": {"float32"}, "val": {"served"}})
    (root / "red/0.jpg").rename(root / "blue/moved.jpg")
    assert embed(root, "model.regularization=3", "train.epochs=2")[0] == 0
    shapes(root, per_class=1, first=50)
    new, now, more = embed(root)
    assert new == 3
    assert (more[[now.key.tolist().index(key) for key in index.key]] == vectors).all()
    assert embed(root, "image.size=24")[0] == embed(root, "seed=1")[0] == 33


def test_an_example_that_joins_the_gate_is_embedded_again_from_its_original(embed, shape_photos):
    _, before, _ = embed(shape_photos)
    new, after, _ = embed(shape_photos, "data.split_version=2")
    assert (
        new
        == len(set(after.key[after.split == "val"]) - set(before.key[before.split == "val"]))
        > 0
    )
    assert precisions(after)["val"] == {"served"}


def test_patches_are_kept_beside_their_embeddings_and_made_again_if_damaged(
    embed, shape_photos, tmp_path
):
    _, index, vectors = embed(shape_photos, keeps_patches=True)
    assert precisions(index) == {"train": {"served"}, "val": {"served"}}
    summary = embeddings.Embeddings.load(folder := f"{tmp_path}/work/embedded")
    assert (summary.patches, vectors.shape[1]) == ([(16, summary.width)], summary.width)
    [first], [last] = embeddings.read_patches(folder, index.iloc[[0, -1]], summary.patches)
    assert np.linalg.norm([first, last], axis=2) == pytest.approx(1, abs=1e-3)
    [shard] = (tmp_path / "workspace").rglob(embeddings.PATCHES + index.shard[0])
    shard.write_bytes(shard.read_bytes()[:-9])
    assert embed(shape_photos, keeps_patches=True)[0] == (index.shard == index.shard[0]).sum()


def test_a_bucket_keeps_the_embeddings_too(embed, shape_photos, bucket):
    assert [embed(shape_photos, workspace=f"{bucket}/w")[0] for _ in range(2)] == [75, 0]


def test_each_box_is_an_example_in_the_group_of_its_image(embed, tmp_path):
    xml = voc_xml(("a", 2, 2, 30, 30), ("b", 30, 10, 60, 40))
    contents = {f"{n}.jpg": None for n in range(10)} | {f"{n}.xml": xml for n in range(10)}
    new, index, vectors = embed(write(tmp_path / "boxes", contents))
    assert (new, index.group.nunique(), len(np.unique(vectors, axis=0))) == (20, 10, 20)


def test_a_killed_pass_and_a_damaged_shard_cost_only_what_is_missing(
    embed, shape_photos, tmp_path, monkeypatch, caplog
):
    task = embedding._embed_task

    def dying(runtime, given):
        if given.precision == "served":
            raise KeyboardInterrupt
        task(runtime, given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(embedding, "_embed_task", dying)
        embed(shape_photos)
    new, index, _ = embed(shape_photos)
    assert new == (index.split == "val").sum()
    [shard] = (tmp_path / "workspace").rglob(index.shard[0])
    shard.write_bytes(shard.read_bytes()[:-9])
    assert embed(shape_photos)[0] == (index.shard == shard.name).sum()
    assert "is damaged, so its embeddings are computed again" in caplog.text


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Lets a small network count as large enough for int8."""
    monkeypatch.setattr(conversion, "_LEAST_WEIGHTS_FOR_INT8", 10)
    write(tmp_path, {"net.py": NETWORKS})
    return lambda name: f"model={{backbone: 'net.py:{name}', freeze: true}}"


def test_int8_is_near_float_which_a_key_forces(embed, shape_photos, large, monkeypatch):
    convert = conversion.convert
    _, index, quantized = embed(shape_photos, large("wide"))
    assert precisions(index) == {"train": {"int8"}, "val": {"served_int8"}}
    monkeypatch.setattr(conversion, "convert", None)  # The machine has the result.
    assert (embed(shape_photos, large("wide"), workspace="other")[2] == quantized).all()
    monkeypatch.setattr(conversion, "convert", convert)
    new, index, exact = embed(shape_photos, large("wide"), "model.embeddings=float32")
    assert (new, precisions(index)["train"]) == (len(index), {"float32"})
    assert 0 < np.abs(quantized - exact).max() < 0.05 * np.abs(exact).max()


def test_a_damaged_network_is_converted_again_and_not_handed_on(embed, shape_photos, tmp_path):
    embed(shape_photos)
    whole = (linked := tmp_path / "work/embedded" / fast_engine.NETWORK).read_bytes()
    linked.write_bytes(bytes(len(whole)))  # So the store's and the machine's links too.
    assert embed(shape_photos)[0] == 0
    assert any(linked.read_bytes())


@pytest.mark.parametrize(
    ("name", "message"),
    [("spiky", "int8 embeddings disagree with float32"), ("unconvertible", "LiteRT can't run")],
)
def test_a_backbone_that_int8_does_not_suit_runs_in_float_and_says_so(
    embed, shape_photos, large, caplog, name, message
):
    _, index, vectors = embed(shape_photos, large(name))
    assert (precisions(index)["train"], np.isfinite(vectors).all()) == ({"float32"}, True)
    assert message in caplog.text


def test_random_weights_are_the_same_whatever_other_threads_draw(
    embed, shape_photos, tmp_path, monkeypatch
):
    """Beam's and Dask's threads use Python's generator, from which Keras takes its seeds."""
    write(tmp_path, {"networks.py": NETWORKS})
    settings, vectors = ("model.backbone=networks.py:disturbed", "model.args={}"), []
    for drawn in ("0", "100"):
        monkeypatch.setenv("DRAWN", drawn)
        vectors.append(embed(shape_photos, *settings, workspace=drawn)[2])
    np.testing.assert_array_equal(*vectors)
