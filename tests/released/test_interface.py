"""Everything in a release's interface is still there, and means the same."""

import json
from pathlib import Path

import pytest

from components.core.recipe.schema import Training
from components.core.recipe.section import for_cache_key
from components.core.recipe.training import Train
from tests.released import interface

RELEASES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("part", interface.PARTS, ids=lambda part: part.__name__)
def test_the_released_interface_is_kept(release, part):
    released = json.loads((release / "interface.json").read_text())[part.__name__]
    assert released
    assert interface.lost(released, json.loads(json.dumps(part()))) == []


def test_a_new_argument_of_a_released_function_is_optional():
    released = json.loads((RELEASES[0] / "interface.json").read_text())["python_names"]
    for name, today in interface.python_names().items():
        parameters = today.get("parameters", {}) if isinstance(today, dict) else {}
        required = {key for key, value in parameters.items() if value.get("default") == "required"}
        assert not parameters or required <= released[name]["parameters"].keys(), name


def test_a_new_key_changes_a_cache_key_only_where_it_is_used():
    new_train = type("Train", (Train,), {"__annotations__": {"momentum": float}, "momentum": 0.9})
    namespace = {"__annotations__": {"train": new_train}, "train": new_train()}
    new_training = type("Training", (Training,), namespace)
    assert for_cache_key(new_training()) == for_cache_key(Training())
    assert for_cache_key(new_training(train={"momentum": 0.5}))["train"]["momentum"] == 0.5
