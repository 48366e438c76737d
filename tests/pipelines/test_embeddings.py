"""Whole runs with a frozen backbone. Each test copies one shared workspace."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cropline
from components.core.artifacts import linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.summary import TrainingSummary
from components.core.errors import InputError
from components.core.inference.litert_model import LiteRtModel
from components.core.inference.tensorflow_model import TensorFlowModel
from components.core.models import classifier, conversion, gpu_setup, solver
from components.core.models.litert import LiteRtNetwork
from components.core.recipe import load_recipe
from components.core.stages import STAGES
from components.evaluator.scorer import PARITY_SAMPLE
from components.trainer import head_solving
from pipelines import local
from pipelines.pruning import prune
from pipelines.workspace import Workspace
from tests.data_sets import COLOURS, FROZEN, QUICK, shapes, write
from tests.kubeflow_run import Run

pytestmark = pytest.mark.slow


def run(root, *settings, target="photos", **options):
    recipe = load_recipe(root / target, [*FROZEN, "gate.significance=null", *settings])
    return local.run(recipe, Workspace(root / "workspace"), **options)


def ran(result):
    return tuple(name for name, stage in result.stages.items() if stage.state == "ran")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedded")
    shapes(root / "photos")
    return root, run(root)


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


@pytest.fixture
def asked(monkeypatch):
    """Counts the images that go through any exported model."""
    sizes = []
    for kind in (LiteRtModel, TensorFlowModel):

        def counting(self, signature, inputs, call=kind.call):
            sizes.extend([len(next(iter(inputs.values())))] * (signature != "explain"))
            return call(self, signature, inputs)

        monkeypatch.setattr(kind, "call", counting)
    return sizes


def assert_tensorflow_alone_agrees(root, result, key=""):
    name = f"predictions-{key}.parquet" if key else "predictions.parquet"
    reported = pd.read_parquet(Path(result.report).with_name(name))
    images = tf.constant([(root / "photos" / path).read_bytes() for path in reported.path])
    model = tf.saved_model.load(result.model)
    outputs = model.signatures["serving_default"](image_bytes=images)
    if "probabilities" in reported:
        alone = outputs[f"{key}_probabilities".lstrip("_")].numpy()
        assert np.stack(reported.probabilities) == pytest.approx(alone, abs=1e-4)
    else:
        assert reported.predicted.to_numpy() == pytest.approx(outputs[f"{key}_value"].numpy(), 1e-4)


def test_a_first_run_embeds_each_example_and_reports_what_the_saved_model_gives(first):
    root, result = first
    assert (ran(result), result.as_json()["embedded"], result.metrics["accuracy"]) == (
        STAGES,
        75,
        1,
    )
    assert_tensorflow_alone_agrees(root, result)
    assert "the head was solved on its embeddings" in Path(result.report).read_text()


def test_new_photos_and_new_labels_cost_only_themselves_and_the_parity_sample(
    root, asked, monkeypatch
):
    assert (ran(unchanged := run(root)), unchanged.embedded) == ((), 0)
    shapes(root / "photos", per_class=3, first=100)
    more = run(root)
    assert 9 <= more.embedded <= 9 + PARITY_SAMPLE
    assert (sum(asked), more.evaluation.comparisons[0].version) == (PARITY_SAMPLE, 1)
    monkeypatch.setattr(classifier, "feature_extractor", None)  # No network is even built.
    monkeypatch.setattr(tf.saved_model, "load", None)
    for n in range(3):
        (root / f"photos/red/{n}.jpg").rename(root / f"photos/blue/moved{n}.jpg")
    relabelled = run(root)
    assert (relabelled.embedded, relabelled.version.number) == (PARITY_SAMPLE, 3)
    stronger = run(root, "model.regularization=50")
    assert (ran(stronger), stronger.embedded) == (("trainer", "evaluator", "pusher"), PARITY_SAMPLE)
    monkeypatch.undo()
    assert_tensorflow_alone_agrees(root, stronger)
    # A whole export gives the very model that taking over the graph gave.
    assert (
        run(root, "model.regularization=50", fresh=True).evaluation.model
        == stronger.evaluation.model
    )


def test_an_earlier_model_of_another_kind_is_asked_only_about_new_examples(root, asked):
    whole = [*QUICK, "model.freeze=false"]
    before = run(root, *whole)
    assert "embedder" not in before.stages
    assert sum(asked) == before.evaluation.examples + PARITY_SAMPLE  # Its SavedModel's sample.
    asked.clear()
    shapes(root / "photos", per_class=8, first=100)
    after = run(root)
    assert after.evaluation.examples > before.evaluation.examples
    assert sum(asked) == after.evaluation.examples - before.evaluation.examples + PARITY_SAMPLE


def test_embeddings_that_the_model_does_not_reproduce_are_not_trusted(
    root, asked, monkeypatch, caplog
):
    from components.core.artifacts import embeddings

    read = embeddings.read_vectors
    monkeypatch.setattr(embeddings, "read_vectors", lambda *given: read(*given) * 0.8)
    result = run(root, "model.regularization=50", accept="it is a test")
    assert "every example is scored through the exported model" in caplog.text
    assert result.embedded == result.evaluation.examples
    assert_tensorflow_alone_agrees(root, result)


def test_a_fast_engine_that_loses_accuracy_is_not_published(root, monkeypatch):
    run_one = LiteRtNetwork._run_one

    def ruined(*given):
        return (features := run_one(*given))._replace(embedding=features.embedding[::-1])

    monkeypatch.setattr(LiteRtNetwork, "_run_one", ruined)
    shutil.rmtree(root / "workspace/pipeline/evaluator")  # With its note of the earlier check.
    result = run(root, "model.regularization=50", accept="it is a test")
    assert (result.version.number, result.metrics["accuracy"]) == (2, 1)
    assert "So TensorFlow serves it" in " ".join(result.evaluation.warnings)
    assert cropline.load(root / "workspace").served.engine == "tensorflow"
    assert_tensorflow_alone_agrees(root, result)


def test_an_int8_version_is_served_as_scored_and_its_export_is_judged_in_float(root, monkeypatch):
    monkeypatch.setattr(conversion, "_LEAST_WEIGHTS_FOR_INT8", 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
    shutil.rmtree(root / "workspace")
    result = run(root, "model.args.width=16")
    monkeypatch.setattr(gpu_setup, "configure", lambda _: ["a GPU"])
    model = cropline.load(root / "workspace")
    rows = pd.read_parquet(Path(result.report).with_name("predictions.parquet"))
    scores = [row["score"] for row in model.predict([root / "photos" / path for path in rows.path])]
    assert (model.served.engine, result.evaluation.engine) == ("litert-int8",) * 2
    assert scores == pytest.approx(rows.score.tolist(), abs=1e-5)
    exported = cropline.export(root / "copy", root / "workspace")
    assert exported["metrics"] == exported["original_metrics"] != result.metrics


def test_without_the_memory_the_same_head_is_solved_in_parts(first, root, monkeypatch):
    monkeypatch.setattr(head_solving, "free_memory", lambda: 0)
    monkeypatch.setattr(head_solving, "_ROWS_AT_ONCE", 16)
    monkeypatch.setattr(solver, "_LOGITS_AT_ONCE", 50)
    result = run(root, fresh=True, until="trainer")
    assert not TrainingSummary.load(result.output("trainer", "model_run")).history
    [ours] = linear_heads.load(result.output("trainer", "model") + "/Format-Serving")
    [whole] = linear_heads.load(first[1].model)
    assert np.abs(ours.kernel - whole.kernel).max() < 0.02 * np.abs(whole.kernel).max()


def test_a_key_of_the_loop_stops_the_run_before_anything_is_embedded(root):
    with pytest.raises(InputError, match=r"(?s)train\.epochs.*model\.embeddings=none"):
        run(root, "train.epochs=5", "seed=1")
    assert len([path for path in (root / "workspace/embeddings").iterdir() if path.is_dir()]) == 1


def test_a_class_tags_and_a_number_are_learnt_together(root):
    rows = [
        f"{name}/{n}.jpg,{name},round;{name},{1000 + len(name)}\n"
        for name in COLOURS
        for n in range(25)
    ]
    write(root, {"photos/t.csv": "path,colour,tags,letters\n" + "".join(rows)})
    outputs = "outputs={colour: classification, tags: multi_label, letters: regression}"
    result = run(root, outputs, target="photos/t.csv", accept="the clients know the new outputs")
    assert (result.metrics["colour_accuracy"], result.metrics["tags_auc"]) == (1, 1)
    assert (result.metrics["letters_r2"] > 0.9, result.embedded) == (True, PARITY_SAMPLE)
    for key in ("colour", "letters"):
        assert_tensorflow_alone_agrees(root, result, key)


def test_class_folders_with_an_order_get_a_kappa_and_a_matrix_in_that_order(root):
    order = ["red", "blue", "green"]
    result = run(root, f"outputs.grade.order={order}", accept="the clients know the new output")
    assert (result.metrics["kappa"], ModelCard.load(result.model).heads[0].classes) == (1, order)
    matrix = Path(result.report).read_text().partition("Confusion matrix")[2]
    assert sorted(order, key=matrix.index) == order
    assert cropline.evaluate(root / "photos", root / "workspace").metrics["kappa"] == 1


def test_prune_frees_the_embeddings_of_a_backbone_that_is_no_longer_used(root):
    settings = "seed=1", "gate.must_improve=false", "gate.max_drop.accuracy=1"
    result = run(root, *settings)
    stores = {path.name for path in (root / "workspace/embeddings").iterdir() if path.is_dir()}
    [removed] = prune(Workspace(root / "workspace"), keep=1)["removed"]["embeddings"]
    assert stores - {Path(removed).name} == {ModelCard.load(result.model).embeddings}
    assert ran(run(root, *settings)) == ()


def test_on_kubeflow_the_embedder_and_the_trainer_get_a_pod_only_for_new_work(root):
    def tasks():
        cluster = "kubeflow={image: x, gpus: 0}", f"kubeflow.workspace={root}/workspace"
        done = Run(root, root / "photos", *FROZEN, "gate.significance=null", *cluster).until(
            "pusher"
        )
        assert ("Pushed as version" in done["pusher"].stderr) == ("trainer" in done)
        return [name for name in done if name in ("embedder", "trainer")]

    assert tasks() == []
    (root / "photos/red/1.jpg").rename(root / "photos/blue/moved.jpg")
    assert tasks() == ["trainer"]
    shapes(root / "photos", per_class=1, first=100)
    assert tasks() == ["embedder", "trainer"]
