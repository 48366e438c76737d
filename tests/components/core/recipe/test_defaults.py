"""There is one set of defaults, and the recipes of earlier releases are still read."""

import json

import pytest
import yaml

from components.core.artifacts.transformed import Transformed
from components.core.errors import InputError
from components.core.recipe import load_recipe, upgrading
from components.core.recipe.loading import as_yaml, dotted
from components.core.recipe.training import DINOV2, RESNET
from components.embedder.store import Store
from pipelines.kubeflow.plan import Plan
from pipelines.workspace import Workspace
from tests.data_sets import write


def recipe(*settings):
    return load_recipe("/photos", settings)


def from_file(folder, text, *settings):
    path = write(folder, {"recipe.yaml": "data: {path: photos}\n" + text}) / "recipe.yaml"
    return load_recipe(path, settings)


@pytest.mark.parametrize(
    ("settings", "backbone", "uses_embeddings"),
    [
        ([], DINOV2, True),
        ([f"model.backbone={RESNET}"], RESNET, True),
        (["model.weights=mine.weights.h5"], RESNET, True),
        (["model.args.stackwise_num_strides=[1, 1, 1, 1]"], RESNET, True),
        (["model.weights=random"], RESNET, False),
        (["model.weights=random", f"model.backbone={DINOV2}"], DINOV2, False),
        (["augment.flip=true"], DINOV2, False),
        (["model.embeddings=none"], DINOV2, False),
        (["model.freeze=false", "train.layer_decay=1", "train.weight_decay=null"], DINOV2, False),
    ],
)
def test_a_runs_stored_recipe_gives_the_same_training(
    settings, backbone, uses_embeddings, tmp_path
):
    loaded = recipe(*settings)
    assert (loaded.model.backbone, loaded.training.uses_embeddings) == (backbone, uses_embeddings)
    again = load_recipe(write(tmp_path, {"r.yaml": as_yaml(loaded)}) / "r.yaml")
    assert again.training.model_dump() == loaded.training.model_dump()
    assert upgrading.from_metadata(as_yaml(loaded)) == yaml.safe_load(as_yaml(loaded))


def test_a_workspace_keeps_the_revision_that_it_first_used(tmp_path, monkeypatch):
    def revision():
        workspace = Workspace(tmp_path)
        workspace.prepare()
        return workspace.pinned(recipe("model.backbone=hf://a/b")).model.revision

    monkeypatch.setattr("components.core.models.hub.newest_revision", lambda name: "1" * 40)
    first = revision()
    monkeypatch.setattr("components.core.models.hub.newest_revision", lambda name: "2" * 40)
    assert first == revision() == "1" * 40


def test_a_workspace_is_bound_to_its_database_only_once_it_has_runs(tmp_path):
    def store_after(*settings):
        (workspace := Workspace(tmp_path)).prepare(recipe(*settings))
        return workspace.mark.store

    server = "metadata.postgresql={host: db, user: me, dbname: runs}"
    assert "postgresql" in store_after(server)
    assert store_after() == "metadata.sqlite"
    store_after(server)
    write(tmp_path, {"pipeline/example_gen/examples/1/contents.json": "{}"})
    assert "postgresql" in store_after()


def test_a_recipe_with_defaults_2_loads_whatever_keys_it_holds(tmp_path):
    text = "defaults: 2\nmodel: {as_trained: false}\n"
    text += "train: {decay_all_matrices: true, transformer_learning_rate: null}"
    loaded = from_file(tmp_path, text)
    assert (loaded.model.backbone, loaded.training.uses_embeddings) == (DINOV2, True)
    assert recipe("defaults=2") == recipe()


def test_a_recipe_whose_key_chose_the_loop_keeps_it_and_is_told_so(tmp_path, caplog):
    assert from_file(tmp_path, "defaults: 2\ntrain: {epochs: 7}").model.embeddings == "none"
    assert "train.epochs chose the Keras loop" in caplog.text
    with pytest.raises(InputError, match=r"train\.epochs"):
        from_file(tmp_path, "defaults: 2", "train.epochs=7").training.check_solvable()


@pytest.mark.parametrize(("model", "epochs"), [("{}", 60), ("{freeze: false}", 20)])
def test_defaults_1_is_refused_with_the_keys_that_give_the_same_model(model, epochs, tmp_path):
    with pytest.raises(InputError, match="`defaults: 1` is gone") as refusal:
        from_file(tmp_path, f"defaults: 1\nmodel: {model}")
    keys = dotted(yaml.safe_load("\n".join(refusal.value.lines[1:])))
    same = from_file(tmp_path, f"model: {model}", *(f"{k}={json.dumps(v)}" for k, v in keys))
    training = same.training
    assert (training.model.backbone, training.uses_embeddings) == (RESNET, False)
    assert (training.epochs(), training.train.weight_decay) == (epochs, None)
    assert (training.decision.unknown, same.data.voc_origin) == (None, 0)


@pytest.mark.parametrize(
    ("defaults", "backbone"), [("", RESNET), ("defaults: 1", RESNET), ("defaults: 2", None)]
)
def test_a_past_run_is_read_with_the_defaults_that_it_had(defaults, backbone):
    values = upgrading.from_metadata(f"{defaults}\ndata: {{path: /photos}}")
    assert values.get("model", {}).get("backbone") == backbone


def test_an_earlier_releases_schedule_goes_on_running():
    def scheduled(**values):
        given = {"data": {"path": "photos"}, "kubeflow": {"image": "x"}, **values}
        return Plan.of_argument(json.dumps(given))

    assert scheduled().recipe.model.backbone == DINOV2
    assert scheduled(defaults=1).recipe.model.backbone == RESNET
    assert scheduled(train={"epochs": 7}).recipe.model.embeddings == "none"
    today = Plan.of("photos", ["kubeflow.image=x", "train.epochs=7"])
    assert Plan.of_argument(today.argument).recipe.model.embeddings == "auto"


@pytest.mark.parametrize(
    "key",
    ["train.epochs=5", "train.xla=true", "model.dropout=0.1", "outputs.age.loss=mae"],
)
def test_a_key_of_the_loop_is_an_error_for_a_solved_head(key):
    name = key.partition("=")[0]
    with pytest.raises(InputError, match=rf"(?s){name}.*model\.embeddings=none"):
        recipe(key).training.check_solvable()
    recipe("train.class_weights=none", "train.label_smoothing=0.1").training.check_solvable()


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ([], "8e58076867a4684cdbc36a28243f867b"),
        (
            ["image.size=154", "model.mirror=true", "model.regularization=3"],
            "e67409ae54e208cf97e4fd79b0ff672d",
        ),
        (
            [f"model.backbone={RESNET}", "model.weights=random", "model.freeze=true"],
            "f53ba2e0ba1600d07be79165bd73e26b",
        ),
    ],
)
def test_stored_embeddings_keep_the_names_that_52fd8fa_gave_them(settings, name, tmp_path):
    embedding = recipe(*settings, "model.depths=1").embedding
    data = Transformed(digest="", source="", shards={}, short_side=256)
    assert Store.open(str(tmp_path), embedding, data, ".").name == name
