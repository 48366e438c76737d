"""Everything in each release's interface is still there, or has its step in the changelog."""

import json
import pkgutil
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.released import interface

RELEASES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/interface.json"))
}
each_release = pytest.mark.parametrize("released", RELEASES.values(), ids=RELEASES)


@each_release
def test_the_commands_and_their_options_are_kept(released):
    today = json.loads(json.dumps(interface.commands()))
    assert interface.lost(released["commands"], today) == []


@each_release
def test_a_recipe_key_is_kept_or_has_its_step(released):
    gone = released["recipe_keys"].keys() - interface.recipe_keys().keys()
    assert {key.partition("=")[0] for key in gone} - interface.named_in_changelog() == set()


def with_its_step(name):
    """Returns the name that the changelog tells a program to import in its place."""
    if re.match(r"components\.(errors|features|recipe|stage)\.", name):
        name = name.replace("components.", "components.core.")
    return name.replace("Cutting", "TransformSettings")


def is_settings(name):
    value = pkgutil.resolve_name(with_its_step(name))
    return isinstance(value, type) and issubclass(value, BaseModel)


def described_today(names):
    today = interface.python_names(map(with_its_step, names))
    return json.loads(json.dumps({name: today.get(with_its_step(name)) for name in names}))


@each_release
def test_a_python_name_is_kept_or_has_its_step(released):
    names = released["python_names"]
    # The Pusher's constructor has never taken this input of TFX's own.
    names["components.pusher.component.Pusher"]["inputs"].pop("infra_blessing", None)
    today = described_today(names)
    # The test of the recipe's keys covers what a class of settings holds.
    kept = {name: about for name, about in names.items() if not is_settings(name)}
    assert interface.lost(kept, today) == []


@each_release
def test_a_new_argument_of_a_released_function_is_optional(released):
    names = released["python_names"]
    for name, today in described_today(names).items():
        parameters = today.get("parameters", {}) if isinstance(today, dict) else {}
        required = {key for key, value in parameters.items() if value.get("default") == "required"}
        assert not parameters or required <= names[name]["parameters"].keys(), name
