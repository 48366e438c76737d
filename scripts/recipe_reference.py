"""Makes docs/reference/recipe.md, from the recipe's schema."""

import inspect
import types
import typing
from collections.abc import Iterator

import yaml
from pydantic.fields import FieldInfo

from components.core.recipe import Recipe
from components.core.recipe.section import Section
from components.core.recipe.training import FINE_TUNING

INTRODUCTION = """\
# The recipe

A recipe is a YAML file, checked before any work starts. Every key has a default but `data.path`.
`cropline init DATA` writes one, and `--set key=value` overrides any key, with the value read as
YAML. A path in the file is relative to the file, and one in `--set` to the working directory.
"""


def _section_of(annotation: object) -> type[Section] | None:
    kinds = () if typing.get_origin(annotation) is tuple else typing.get_args(annotation)
    found = (k for k in (annotation, *kinds) if isinstance(k, type) and issubclass(k, Section))
    return next(found, None)


def _code(value: object) -> str:
    return "`" + yaml.safe_dump([value], default_flow_style=True).strip()[1:-1] + "`"


def _choices(annotation: object) -> list[object]:
    """Returns the values that a key may have, if it takes no others but null."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = typing.get_args(annotation) if is_union else [annotation]
    if any(k is not types.NoneType and typing.get_origin(k) is not typing.Literal for k in kinds):
        return []
    return [choice for kind in kinds for choice in typing.get_args(kind)]


def _row(key: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    shown = ""
    if not field.is_required() and default is not None and not isinstance(default, Section):
        shown = _code(default)
    if (name := key.removeprefix("train.")) in FINE_TUNING:
        shown = f"{shown or 'unset'} (in fine-tuning: {_code(FINE_TUNING[name])})"
    section = _section_of(field.annotation)
    parts = [field.description, section and section.__doc__]
    if choices := _choices(field.annotation):
        parts.append("One of " + ", ".join(f"`{choice}`" for choice in choices) + ".")
    meaning = " ".join(word for part in parts if part for word in str(part).split())
    return f"| `{key}` | {shown} | {meaning} |"


def _below(name: str, field: FieldInfo) -> str:
    return f"{name}.NAME." if typing.get_origin(field.annotation) is dict else f"{name}."


def _rows(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner = _section_of(field.annotation)
        if field.exclude:
            continue
        if inner is None or field.description or inner.__doc__:
            yield _row(prefix + name, field)
        if inner:
            yield from _rows(inner, prefix + _below(name, field))


def page() -> str:
    head = ["| key | default | meaning |", "| --- | --- | --- |"]
    lines, plain = [INTRODUCTION], []
    for name, field in Recipe.model_fields.items():
        if section := _section_of(field.annotation):
            about = [inspect.cleandoc(section.__doc__), ""] if section.__doc__ else []
            lines += [f"## {name}", "", *about, *head, *_rows(section, _below(name, field)), ""]
        else:
            plain.append(_row(name, field))
    return "\n".join([*lines, "## At the top level", "", *head, *plain])
