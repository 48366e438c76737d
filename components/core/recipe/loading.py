"""From a target and `--set` overrides to a checked recipe."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from components.core.errors import InputError
from components.core.recipe import upgrading
from components.core.recipe.augment import Augment, RandomCrop
from components.core.recipe.credentials import refuse_secrets
from components.core.recipe.outputs import Output
from components.core.recipe.schema import Recipe
from components.core.recipe.section import KeyedError, Section
from components.core.recipe.training import FINE_TUNING, EarlyStopping, Model, Named
from components.core.storage import documents, files, text

Settings = TypeVar("Settings", bound=Section)

# The keys that have a short form, which is spelled out before an override changes a part of it.
_SHORT_FORMS: dict[str, type[Section]] = {
    "augment": Augment,
    "augment.crop": RandomCrop,
    "train.optimizer": Named,
    "train.loss": Named,
    "train.early_stopping": EarlyStopping,
    "outputs.*": Output,
    "outputs.*.loss": Named,
}

_BRIEF = reprlib.Repr()  # Shows a wrong value, or the start of a large one.
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 200


class _Loader(yaml.SafeLoader):
    """Refuses a key that stands twice, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} stands twice", key.start_mark)
            seen.add(str(key.value))
            if key.tag != "tag:yaml.org,2002:merge":
                key.tag = "tag:yaml.org,2002:str"  # A class named 0 or no is still a name.
        return super().construct_mapping(node, deep)


# A folder named 2024-05-01 is a path, not a date.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_recipe(
    target: str | os.PathLike[str], overrides: Iterable[str] = (), home: str | None = None
) -> Recipe:
    """Loads the recipe for a data folder or a recipe file, with `key=value` overrides.

    Paths in a file are relative to `home`, by default its folder, and paths in overrides to the
    working directory.
    """
    target, overrides = os.fspath(target), list(overrides)
    is_file = _is_file(target)
    home = home or (os.path.dirname(files.absolute(target)) if is_file else os.getcwd())
    recipe = checked(Recipe, values_of(target, overrides), f"{target}: " if is_file else "")
    given = set(map(key_of, overrides))
    return placed(
        recipe,
        os.getcwd() if given & {"data", "data.path"} else home,
        os.getcwd() if "code_folder" in given else home,
        os.getcwd() if given & {"data", "data.corrections"} else home,
    )


def _is_file(target: str) -> bool:
    return target.lower().endswith((".yaml", ".yml")) and not files.is_folder(target)


def values_of(target: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Returns the recipe's keys as they were written, checked only for secrets."""
    written = _read(target) if _is_file(target) else {"data": {"path": target}}
    values = overridden(written, overrides)
    refuse_secrets(values)
    return values


def overridden(values: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    return upgrading.from_file(with_settings(values, map(_parse_override, overrides)))


def with_settings(values: dict[str, Any], settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the recipe's keys, with a new value for each dotted key of `settings`."""
    values = dict(values)
    for key, value in settings:
        _assign(values, key.split("."), value)
    return values | {"data": values.get("data") or {}}


def dotted(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested settings under keys such as `train.epochs`."""
    if isinstance(values, dict) and values:
        for key, value in values.items():
            yield from dotted(value, f"{prefix}.{key}")
    else:
        yield prefix[1:], values


def key_of(override: str) -> str:
    return _parse_override(override)[0]


def placed(recipe: Recipe, data_home: str, code_home: str, corrections_home: str = "") -> Recipe:
    """Returns the recipe with absolute paths."""
    path = _resolved(recipe.data.path, data_home)
    if recipe.data.format == "tfds" and not files.is_url(path) and not files.is_folder(path):
        path = f"tfds://{recipe.data.path}"
    paths = {"path": path}
    if recipe.data.corrections:
        paths["corrections"] = _resolved(recipe.data.corrections, corrections_home or data_home)
    return recipe.model_copy(
        update={
            "data": recipe.data.model_copy(update=paths),
            "code_folder": _resolved(recipe.code_folder, code_home),
        }
    )


def checked(kind: type[Settings], values: dict[str, Any], where: str = "") -> Settings:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(*(where + line for line in _sentences(error, values))) from None


def _resolved(path: str, home: str) -> str:
    if files.is_url(path):
        return path.rstrip("/")
    as_written = files.join(home, os.path.expanduser(path))
    with_slashes = as_written.replace("\\", "/")
    return files.absolute(as_written if os.path.exists(as_written) else with_slashes)


def _read(path: str) -> dict[str, Any]:
    if not (info := files.info(path)):
        raise InputError(f"The recipe {path} doesn't exist.")
    documents.check_yaml_size(info.size, path)
    values = _parse(text.decode(files.read(path)), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold keys and values, starting with data.path.")
    return upgrading.from_file(values)


def _parse(source: str, where: str) -> Any:
    # Text pasted from a web page indents with no-break spaces, and editors leave tabs at line ends.
    source = "\n".join(line.rstrip() for line in source.replace("\xa0", " ").split("\n"))
    try:
        return documents.parse_yaml(source, where, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if "escape" in str(error.problem):
            hint = " Put text with backslashes in single quotes."
        raise InputError(
            f"{where}, line {line}, is not valid YAML: {error.problem}.{hint}"
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, OverflowError) as error:
        # PyYAML lets Python's own errors through for a value that doesn't fit its tag.
        raise InputError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, as in --set train.epochs=5, not {override!r}.")
    return key.strip(), _parse(value, f"--set {key}")


def _assign(values: dict[str, Any], keys: list[str], value: Any) -> None:
    for depth, key in enumerate(keys[:-1], 1):
        path, below = ".".join(keys[:depth]), values.get(key)
        if short_form := _SHORT_FORMS.get(re.sub(r"^outputs\.\w+", "outputs.*", path)):
            try:
                below = short_form.expand(below)
            except ValueError as error:
                raise InputError(f"{path} {error}") from None
        values[key] = dict(below) if isinstance(below, dict) else {}
        values = values[key]
    values[keys[-1]] = value


def _sentences(error: ValidationError, values: dict[str, Any]) -> list[str]:
    by_key: dict[str, list[str]] = {}
    given: dict[str, str] = {}
    for problem in error.errors():
        cause = problem.get("ctx", {}).get("error")
        key = _key(problem["loc"], values, missing=problem["type"] == "missing")
        if isinstance(cause, KeyedError):
            key = f"{key}.{cause.key}".lstrip(".")
        if cause is not None:
            problem_text = str(cause)
        elif problem["type"] == "string_pattern_mismatch" and "secrets" in problem["loc"]:
            # What was given may be the secret.
            problem_text = "should be as in `VARIABLE: SECRET/KEY`."
        elif problem["type"] == "missing":
            problem_text = "is missing."
        else:
            message = re.sub("^(Input|String|Tuple) ", "", problem["msg"])
            message = message.replace("valid dictionary", "mapping")
            problem_text = message.split(" or instance of")[0]
            given[key] = f", but is {_BRIEF.repr(problem['input'])}."
        if problem_text not in by_key.setdefault(key, []):
            by_key[key].append(problem_text)
    return [f"{key} {' or '.join(texts)}{given.get(key, '')}" for key, texts in by_key.items()]


def _key(location: tuple[int | str, ...], values: Any, missing: bool) -> str:
    """Returns the recipe key of a pydantic error, without the names of union members."""
    parts = []
    for part in location:
        below: dict[Any, Any] = dict(enumerate(values)) if isinstance(values, list) else values
        if isinstance(below, dict) and part in below:
            values = below[part]
        elif not missing:
            continue
        parts.append(str(part))
    return ".".join(parts)


def changed_values(recipe: Recipe) -> dict[str, Any]:
    """Returns the keys that differ from their defaults."""
    values = recipe.model_dump(mode="json", exclude_defaults=True)
    # These defaults depend on the model's other keys.
    model = values.setdefault("model", {})
    model.pop("backbone", None)
    if recipe.model.backbone != Model.model_validate(model).backbone:
        values["model"] = {"backbone": recipe.model.backbone, **model}
    if recipe.model.is_fine_tuned:
        given = recipe.train.model_fields_set & FINE_TUNING.keys()
        values["train"] = values.get("train", {}) | recipe.train.model_dump(include=given)
    return {key: value for key, value in values.items() if value != {} or key == "augment"}


def as_yaml(recipe: Recipe) -> str:
    """Returns the keys that differ from the defaults, without those that no model depends on."""
    values = changed_values(recipe)
    for key in ("kubeflow", "metadata", "notify", "tune"):
        values.pop(key, None)
    if not recipe.names_own_code:
        values.pop("code_folder", None)
    keys = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return upgrading.HEADING + keys
