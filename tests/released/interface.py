"""Describes cropline's interface as JSON. It runs under a release and under today's code."""

import importlib
import inspect
import json

import typer

# What the released manual, examples and ready recipes import, and the components' argument types.
PYTHON_NAMES = {
    "cropline": "CroplineError InputError Recipe RunResult load_recipe predict run",
    "pipelines.batches": "classes numpy_batches",
    "pipelines.recipes.delay_model": "build",
    "components.errors": "CroplineError InputError",
    "components.features.values": "Feature",
    "components.recipe": "Recipe load_recipe",
    "components.recipe.data": "Audit Data",
    "components.recipe.outputs": "Tasks",
    "components.recipe.schema": "Beam Cutting Gate Running Training",
    "components.recipe.training": "Loss Named Train",
    "components.stage.beam_workers": "LOCAL_RUNNER",
    "components.trainer.fit": "Fitted Output Running Train fit",
    "components.example_gen.component": "ExampleGen",
    "components.validator.component": "Validator",
    "components.transform.component": "Transform",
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


def python_names():
    return {
        f"{module}.{name}": _python_name(getattr(importlib.import_module(module), name))
        for module, names in PYTHON_NAMES.items()
        for name in names.split()
    }


def commands():
    from cropline.cli.main import app

    return {
        name: {flag: option.default for option in command.params for flag in option.opts}
        for name, command in typer.main.get_command(app).commands.items()
        if not command.hidden
    }


def recipe_keys():
    from components.recipe import Recipe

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


def stage_settings():
    """The text in each stage's cache key, for a recipe that names nothing but its data."""
    from components.evaluator.component import Evaluator
    from components.example_gen.component import ExampleGen
    from components.recipe import load_recipe
    from components.trainer.component import Trainer
    from components.transform.component import Transform
    from components.validator.component import Validator

    recipe = load_recipe("photos")
    example_gen = ExampleGen(recipe.data)
    examples = example_gen.outputs["examples"]
    trainer = Trainer(examples, recipe.training)
    stages = [example_gen, Validator(examples, recipe.audit, recipe.tasks), trainer]
    stages += [Transform(examples, recipe.cutting)]
    stages += [Evaluator(examples, trainer.outputs["model"], recipe.gate)]
    return {type(stage).__name__: stage.exec_properties["settings"] for stage in stages}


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


PARTS = (commands, recipe_keys, python_names, stage_settings)

if __name__ == "__main__":
    import sys

    described = {part.__name__: part() for part in PARTS}
    described["signatures"] = {
        kind: signatures(f"{kind}/workspace/serving/1") for kind in sys.argv[1:]
    }
    print(json.dumps(described))
