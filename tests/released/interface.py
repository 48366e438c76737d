"""Describes cropline's interface as JSON. It runs under a release and under today's code."""

import contextlib
import importlib
import inspect
import json
import re
from pathlib import Path

import typer

# What the manual, the examples and the ready recipes import, and the components' argument types.
PYTHON_NAMES = {
    "cropline": "CroplineError InputError Model Recipe RunResult evaluate export load load_recipe "
    "predict run",
    "pipelines.batches": "classes numpy_batches",
    "pipelines.recipes.delay_model": "build",
    "components.core.features.values": "Feature",
    "components.core.recipe": "Recipe load_recipe",
    "components.core.stage.beam_workers": "LOCAL_RUNNER",
    "components.trainer.fit": "Fitted Output Running Train fit",
    "components.example_gen.component": "ExampleGen",
    "components.validator.component": "Validator",
    "components.validator.labels.component": "LabelValidator",
    "components.transform.component": "Transform",
    "components.embedder.component": "Embedder",
    "components.trainer.component": "Trainer",
    "components.evaluator.component": "Evaluator",
    "components.pusher.component": "Pusher",
}


def _parameters(function):
    """By name: its position, which is None for a keyword, and its default."""
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if not parameter.name.startswith("_"):
            is_keyword = parameter.kind == parameter.KEYWORD_ONLY
            default = parameter.default
            is_plain = isinstance(default, str | int | float | None)
            described[parameter.name] = {
                "position": None if is_keyword else position,
                "default": default if is_plain else "required" * (default is parameter.empty),
            }
    return described


def _python_name(value):
    if inspect.isfunction(value):
        return {"parameters": _parameters(value)}
    if not inspect.isclass(value):
        return value
    if hasattr(value, "SPEC_CLASS"):
        channels = {"inputs": value.SPEC_CLASS.INPUTS, "outputs": value.SPEC_CLASS.OUTPUTS}
        return {"parameters": _parameters(value)} | {
            side: {name: channel.type.TYPE_NAME for name, channel in named.items()}
            for side, named in channels.items()
        }
    if issubclass(value, Exception):
        return {"exit_status": value.exit_status}
    members = [name for name in vars(value) if not name.startswith(("_", "model_"))]
    parameters = {name: {"position": p["position"]} for name, p in _parameters(value).items()}
    return {"parameters": parameters, "members": dict.fromkeys(members, True)}


def python_names(dotted_names):
    """Describes each of these names that exists."""
    described = {}
    for dotted in dotted_names:
        module, _, name = dotted.rpartition(".")
        with contextlib.suppress(ModuleNotFoundError):
            if hasattr(imported := importlib.import_module(module), name):
                described[dotted] = _python_name(getattr(imported, name))
    return described


def commands(module="cropline.cli.main"):
    app = importlib.import_module(module).app
    return {
        name: {flag: option.default for option in command.params for flag in option.opts}
        for name, command in typer.main.get_command(app).commands.items()
        if not command.hidden
    }


def recipe_keys():
    from components.core.recipe import Recipe

    def keys(section):
        for name, key in section.get("properties", {}).items():
            choices = [
                key,
                *key.get("anyOf", ()),
                key.get("additionalProperties"),
                key.get("items"),
            ]
            for choice in (choice for choice in choices if isinstance(choice, dict)):
                yield from (f"{name}={value}" for value in choice.get("enum", ()))
                if "$ref" in choice:
                    inner = schema["$defs"][choice["$ref"].rpartition("/")[2]]
                    yield from (f"{name}.{below}" for below in keys(inner))
            yield name

    schema = Recipe.model_json_schema()
    return dict.fromkeys(keys(schema), True)


def signatures(model):
    import tensorflow as tf

    def tensors(specs):
        return {name: f"{spec.dtype.name} {spec.shape}" for name, spec in specs.items()}

    return {
        name: {
            "inputs": tensors(signature.structured_input_signature[1]),
            "outputs": tensors(signature.structured_outputs),
        }
        for name, signature in tf.saved_model.load(str(model)).signatures.items()
    }


def json_fields(value):
    """The keys of a JSON value at every depth. A list has those of all its items."""
    if isinstance(value, list):
        return {key: fields for item in value for key, fields in json_fields(item).items()}
    return {key: json_fields(v) for key, v in value.items()} if isinstance(value, dict) else {}


def lost(released, today, path=""):
    """Lists what `released` has, at any depth, and `today` lacks or has changed."""
    if not (isinstance(released, dict) and isinstance(today, dict)):
        return [] if released == today else [f"{path}: {released!r} is now {today!r}"]
    return [
        line
        for key, value in released.items()
        for line in lost(value, today.get(key, "missing"), f"{path}/{key}")
    ]


def named_in_changelog():
    """Returns each name that the changelog shows as code. Of `key: value` it is the key."""
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    return {code.split(":")[0] for code in re.findall(r"`([^`]+)`", changelog)}


if __name__ == "__main__":
    import sys

    command_module, *kinds = sys.argv[1:]
    names = [f"{module}.{name}" for module, own in PYTHON_NAMES.items() for name in own.split()]
    described = {
        "commands": commands(command_module),
        "recipe_keys": recipe_keys(),
        "python_names": python_names(names),
        "signatures": {kind: signatures(f"{kind}/workspace/serving/1") for kind in kinds},
    }
    assert list(described["python_names"]) == names
    print(json.dumps(described))
