"""Feature records and several outputs, from the source to the exported model's predictions."""

import json
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from PIL import ImageDraw

import cropline
from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.trainer.jobs import open_job
from cropline import recipes
from tests.data_sets import COLOURS, encoded, texture, write
from tests.fast_engine import assert_engines_agree
from tests.record_sets import houses, ingested, trained, write_records

pytestmark = pytest.mark.slow

HOUSES = [
    "outputs={price: {loss: mape, weight: 0.05}, kind: classification}",
    "outputs.tax={task: regression, weight: 0}",
    "data.exclude=[id]",
    "train.epochs=12",
    "train.learning_rate=0.01",
    "model.args.layers=[32]",
]
BY_TOWN = """
import keras
import tensorflow as tf

class ByTown(keras.Model):
    def __init__(self, inputs, widths):
        super().__init__()
        self.heads = {name: keras.layers.Dense(width) for name, width in widths.items()}

    def __call__(self, features, training=False):
        length = tf.cast(tf.strings.length(features["town"]), tf.float32)[:, None]
        return {name: head(length) for name, head in self.heads.items()}
"""


def taxed_houses(number):
    return (house | {"tax": house["price"] / 100} for house in houses(number))


def job_for(recipe, examples, workspace):
    return open_job(f"{examples}/cut", recipe.training, recipe.running(), str(workspace))


@pytest.fixture(scope="module")
def house_model(tmp_path_factory):
    work = tmp_path_factory.mktemp("houses")
    write_records(work / "d/a.tfrecord", taxed_houses(1000))
    return work, *trained(load_recipe(work / "d", HOUSES), work)


def test_two_outputs_of_records_learn_their_planted_relations(house_model):
    _, job, evaluation = house_model
    assert evaluation.blessed
    assert evaluation.metrics["price_mape"] < 3
    assert evaluation.metrics["kind_accuracy"] > 0.97
    assert job.built.categories == {"town": ["Ely", "Hull", "Ürümqi"]}


def test_the_margins_of_thresholds_count_the_records_of_a_group_together(house_model, tmp_path):
    def groups_in(job):
        return job.evidence(job.built).outcomes["kind"].groups

    assert len(set(alone := groups_in(house_model[1]))) == len(alone)
    rows = [row | {"street": f"street {n // 5}"} for n, row in enumerate(taxed_houses(200))]
    write_records(tmp_path / "d/a.tfrecord", rows)
    ingested(recipe := load_recipe(tmp_path / "d", [*HOUSES, "data.group=street"]), tmp_path)
    assert set(Counter(groups_in(job_for(recipe, tmp_path, tmp_path))).values()) == {5}


def test_xla_trains_the_default_model_on_text_and_is_left_off_for_a_users(
    house_model, tmp_path, caplog
):
    work = house_model[0]

    def job(*settings):
        recipe = load_recipe(work / "d", [*HOUSES, "train.xla=true", *settings])
        return job_for(recipe, work, tmp_path)

    first_epoch = job("train.epochs=1", "train.schedule=constant").train().state.history[0]
    assert first_epoch["val_loss"] < first_epoch["loss"]
    assert "without train.xla" not in caplog.text
    write(tmp_path, {"net.py": BY_TOWN})
    own = job(f"model={{backbone: '{tmp_path}/net.py:ByTown'}}", "train.epochs=1")
    assert len(own.train().state.history) == 1
    assert "Training without train.xla, since XLA can't take the text in town." in caplog.text


def test_a_weight_of_0_leaves_a_head_unlearned_and_a_constant_is_named(house_model, caplog):
    _, job, evaluation = house_model
    assert (evaluation.blessed, evaluation.metrics["tax_r2"] < 0) == (True, True)
    assert not job.built.dense["tax"].kernel.numpy().any()
    job.plan()
    assert "The feature floors is constant in train, so its scale is 0." in caplog.text


def test_the_signature_and_predict_take_raw_features(house_model, tmp_path):
    work, [house] = house_model[0], houses(1, seed=7)
    served = tf.saved_model.load(f"{work}/model").signatures["serving_default"](
        area_m2=[house["area/m2"]],
        town=[house["town"]],
        rooms=tf.constant([house["rooms"]], tf.int64),
        floors=tf.constant([1], tf.int64),
    )
    assert served.keys() >= {"price_value", "kind_probabilities", "kind_label", "kind_decision"}
    assert float(served["price_value"][0]) == pytest.approx(house["price"], rel=0.1)
    lines = [house, {**house, "rooms": [1]}, {**house, "town": "Nowhere"}, {"town": "Ely"}]
    write(tmp_path, {"new.jsonl": "\n".join(map(json.dumps, lines))})
    write_records(tmp_path / "new.tfrecord", [house])
    found = cropline.predict(
        [tmp_path / "new.jsonl", tmp_path / "new.tfrecord"], model=f"{work}/model"
    )
    assert found[0]["outputs"]["price"]["value"] == pytest.approx(float(served["price_value"][0]))
    assert (
        found[4]["outputs"]["kind"]["label"]
        == found[0]["outputs"]["kind"]["label"]
        == house["kind"]
    )
    assert [result.get("error") for result in found[1:4]] == [
        "has a feature rooms that isn't int64 of the shape [3]",
        None,
        "lacks the feature area/m2",
    ]


def test_a_category_is_the_same_however_its_accents_are_composed(house_model, tmp_path):
    [house], towns = houses(1), ("Ürümqi", "U\u0308ru\u0308mqi", "Nowhere")
    write(tmp_path, {"new.json": json.dumps([house | {"town": town} for town in towns])})
    found = cropline.predict(tmp_path / "new.json", model=f"{house_model[0]}/model")
    composed, decomposed, unknown = (row["outputs"]["price"]["value"] for row in found)
    assert composed == pytest.approx(decomposed, rel=1e-5)
    assert composed != pytest.approx(unknown, rel=1e-3)


@pytest.fixture(scope="module")
def table_of_discs(tmp_path_factory):
    """The class is a disc's colour, the number its radius, and the tags a black or white bar."""
    root, random = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    lines = ["file,colour,marks,radius,width"]
    for n in range(300):
        picture = texture(n, (32, 32)).convert("L").point(lambda v: 100 + v // 5).convert("RGB")
        colour, radius = random.choice(list(COLOURS)), int(random.integers(4, 12))
        draw, marks = (
            ImageDraw.Draw(picture),
            [m for m in ("black", "white") if random.random() < 0.5],
        )
        # Were all in the middle, most would be copies of another.
        draw.circle((13 + n % 7, 14 + n % 5), radius, COLOURS[colour])
        for mark in marks:
            draw.rectangle((0, 0, 31, 3) if mark == "black" else (0, 28, 31, 31), mark)
        write(root, {f"{n}.png": encoded(picture, "PNG")})
        lines.append(f"{n}.png,{colour},{';'.join(marks)},{radius},{2 * radius}")
    return write(root, {"labels.csv": "\n".join(lines)})


DISCS = [
    "outputs={colour: classification, marks: multi_label, radius: regression}",
    "model={backbone: small_cnn, args: {width: 8}}",
    "image.size=32",
    "train={epochs: 10, learning_rate: 0.01, batch_size: 16}",
    "augment=none",
]


def test_the_heads_on_images_learn_unless_their_weight_is_0(table_of_discs, tmp_path):
    weights = "outputs.radius.weight=0.2", "outputs.width={task: regression, weight: 0}"
    recipe = load_recipe(table_of_discs, [*DISCS, *weights])
    _, evaluation = trained(recipe, tmp_path)
    assert evaluation.blessed
    assert evaluation.metrics["colour_accuracy"] > 0.95
    assert min(tag.auc for tag in evaluation.outputs["marks"].per_class.values()) > 0.95
    assert evaluation.metrics["radius_r2"] > 0.8
    assert evaluation.metrics["width_r2"] < 0
    assert_engines_agree(tmp_path / "model", [(table_of_discs / "0.png").read_bytes()])
    [found] = cropline.predict([table_of_discs / "0.png"], model=f"{tmp_path}/model")
    assert {name: sorted(fields) for name, fields in found["outputs"].items()} == {
        "colour": ["abstained", "decision", "label", "score"],
        "marks": ["abstained", "decision", "labels", "scores"],
        "radius": ["abstained", "decision", "value"],
        "width": ["abstained", "decision", "value"],
    }


ONE_NUMBER = [*DISCS, "outputs={radius: regression}", "train.epochs=2"]


def first_targets(job):
    return next(iter(job.plan()[1].train(0, job.devices.worker)))[1].numpy()


def test_images_with_only_a_number_can_be_mixed(table_of_discs, tmp_path):
    ingested(recipe := load_recipe(table_of_discs, [*ONE_NUMBER, "augment=mixup_1"]), tmp_path)
    state = (job := job_for(recipe, tmp_path, tmp_path)).train().state
    assert (first_targets(job) % 1).any()
    assert state.history[state.best_epoch - 1]["val_mae"] < 4


def test_images_with_only_a_number_can_be_frozen(table_of_discs, tmp_path):
    recipe = load_recipe(table_of_discs, [*ONE_NUMBER, "model.freeze=true"])
    job, evaluation = trained(recipe, tmp_path)
    assert not (first_targets(job) % 1).any()
    assert evaluation.metrics["mae"] < 4


ONE_GRAPH = """
import keras, tensorflow as tf

class Sums(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, graph):
        assert graph["weights"].shape.rank == 1 and graph["neighbours"].shape.rank == 2
        sums = tf.reduce_sum(tf.gather(graph["weights"], graph["neighbours"]), axis=1)
        return self.dense(sums[:, None])[CUT:, 0]

def build(inputs, outputs):
    assert (inputs["neighbours"].shape, outputs) == ((None, None), {"total": 1})
    return Sums()
"""


def graph_recipe(root, cut=0):
    random, rows = np.random.default_rng(0), []
    for _ in range(120):
        weights = random.uniform(0, 10, random.integers(2, 7))
        lists = [random.integers(0, len(weights), random.integers(0, 4)) for _ in weights]
        rows.append(
            {
                "weights": weights.tolist(),
                "neighbours": np.concatenate(lists).tolist(),
                "degrees": [len(nodes) for nodes in lists],
                "total": [float(weights[nodes].sum() / 10 + 1) for nodes in lists],
            }
        )
    write_records(root / "d/a.tfrecord", rows)
    write(root, {"net.py": ONE_GRAPH.replace("CUT", str(cut))})
    settings = [
        "data.features.neighbours={shape: [null, null], row_lengths: degrees}",
        f"model={{backbone: '{root}/net.py:build', per_record: true}}",
        "outputs.total=regression",
        "train={epochs: 4, batch_size: 1, learning_rate: 0.05}",
    ]
    return load_recipe(root / "d", settings)


def test_ones_own_model_takes_a_whole_graph_a_step_and_serves_ragged_features(tmp_path):
    _, evaluation = trained(graph_recipe(tmp_path), tmp_path)
    assert evaluation.metrics["mae"] < 0.02
    assert evaluation.outputs["total"].items > 3 * evaluation.examples
    model = tf.saved_model.load(f"{tmp_path}/model")
    weights = tf.ragged.constant([[2.0, 4.0], [9.0]])
    neighbours = tf.ragged.constant([[[0, 1], []], [[0]]], tf.int64)
    ragged = model.predict({"weights": weights, "neighbours": neighbours})
    flat = model.signatures["serving_default"](
        weights=weights.values,
        weights_row_lengths=weights.row_lengths(),
        neighbours=neighbours.flat_values,
        neighbours_row_lengths=neighbours.row_lengths(),
        neighbours_row_lengths_2=neighbours.values.row_lengths(),
    )
    write(tmp_path, {"new.json": '{"weights": [2, 4], "neighbours": [[0, 1], []]}'})
    [predicted] = cropline.predict([tmp_path / "new.json"], model=f"{tmp_path}/model")
    for found in (ragged, flat):
        assert found["value"].numpy() == pytest.approx([1.6, 1, 1.9], abs=0.05)
        assert found["row_lengths"].numpy().tolist() == [2, 1]
    assert predicted["value"] == pytest.approx([1.6, 1], abs=0.05)


def test_a_model_that_gives_too_few_values_is_told_before_training(tmp_path):
    with pytest.raises(InputError, match=r"gives \d+ values of total .* a.tfrecord, record"):
        trained(graph_recipe(tmp_path, cut=1), tmp_path)


@pytest.mark.long
def test_the_delay_example_beats_the_best_constant_after_a_short_training(real_data, tmp_path):
    short = "train.epochs=3", "train.steps_per_epoch=130", "data.source_splits.train=fold1"
    recipe = recipes.load("recipe:delay", [f"data.path={real_data}/delay", *short])
    job, evaluation = trained(recipe, tmp_path)
    assert (evaluation.split, evaluation.examples) == ("test", 878)
    assert "best constant answer (72.4" in evaluation.checks[0].statement
    assert evaluation.metrics["mape"] < 65
    assert not any("id" in name or "name" in name for name in job.inputs)
