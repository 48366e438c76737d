import pytest
import yaml

from components.core.recipe import load_recipe
from components.core.recipe.editions import DINOV2, RESNET
from components.core.recipe.loading import as_yaml
from components.core.recipe.section import for_cache_key
from pipelines.workspace import Workspace
from tests.data_sets import write


def recipe(*settings):
    return load_recipe("/photos", settings)


@pytest.mark.parametrize(
    ("settings", "backbone", "uses_embeddings"),
    [
        ([], RESNET, False),
        (["defaults=2"], DINOV2, True),
        (["defaults=2", f"model.backbone={RESNET}"], RESNET, True),
        (["defaults=2", "model.weights=mine.weights.h5"], RESNET, True),
        (["defaults=2", "model.args.stackwise_num_strides=[1, 1, 1, 1]"], RESNET, True),
        (["defaults=2", "model.weights=random"], RESNET, False),
        (["defaults=2", "augment.flip=true"], DINOV2, False),
        (["defaults=2", "model.embeddings=none"], DINOV2, False),
    ],
)
def test_an_edition_fills_only_what_the_recipe_leaves_out(
    settings, backbone, uses_embeddings, tmp_path
):
    loaded = recipe(*settings)
    assert (loaded.model.backbone, loaded.training.uses_embeddings) == (backbone, uses_embeddings)
    again = load_recipe(write(tmp_path, {"r.yaml": as_yaml(loaded)}) / "r.yaml")
    assert for_cache_key(again.training) == for_cache_key(loaded.training)
    assert DINOV2 not in str(yaml.safe_load(as_yaml(loaded)))


def test_a_workspace_keeps_its_edition_until_a_recipe_names_another(tmp_path):
    def edition(folder, *settings):
        Workspace(folder).prepare(recipe(*settings))
        return Workspace(folder).settled(recipe(*settings)).defaults

    released = write(tmp_path / "old", {"cropline-workspace.json": '{"format": 1}'})
    assert [edition(released), edition(released, "defaults=2"), edition(released)] == [1, 2, 2]
    assert edition(tmp_path / "new") == 2


def test_a_workspace_keeps_the_revision_that_it_first_used(tmp_path, monkeypatch):
    def revision():
        workspace = Workspace(tmp_path)
        workspace.prepare()
        return workspace.pinned(recipe("defaults=2", "model.backbone=hf://a/b")).model.revision

    monkeypatch.setattr("components.core.models.hub.newest_revision", lambda name: "1" * 40)
    first = revision()
    monkeypatch.setattr("components.core.models.hub.newest_revision", lambda name: "2" * 40)
    assert first == revision() == "1" * 40


def test_a_recipe_that_keeps_resnet_is_told_so(tmp_path):
    workspace = Workspace(tmp_path)
    [note] = workspace.notes_on_defaults(workspace.settled(recipe("model.weights=w.h5")))
    assert "stays ResNet-18" in note
    assert workspace.notes_on_defaults(workspace.settled(recipe())) == []
